// Packets from the fabric that are too long for their endpoint. An Ethernet bridge would lose them
// in silence. We do what a router would: cut them, or tell their sender.
#pragma once

#include "netif/tx/transmitter.h"

namespace ipoib {

class MtuGuard {
 public:
  // RFC 4443 2.4 (f) wants errors limited. A sender that is left out is told at its next packet.
  static constexpr unsigned kErrorsPerPeriod = 100;
  static constexpr Duration kPeriod = 100ms;

  MtuGuard(LocalPort& port, Transmitter& transmitter, HostPort& host)
      : port_(port), transmitter_(transmitter), host_(host) {}

  // Delivers the frame in pieces of at most `mtu` bytes. False if it may not be cut.
  bool deliver_in_pieces(Bytes frame, const IpHeader& ip, size_t mtu);
  void tell_sender(Bytes frame, const IpHeader& ip, const EthernetHeader& way_back, size_t mtu,
                   TimePoint now);

 private:
  LocalPort& port_;
  Transmitter& transmitter_;
  HostPort& host_;
  uint16_t spare_fragment_id_ = 0;
  TimePoint period_ends_at_{};
  unsigned errors_left_ = 0;
};

}  // namespace ipoib
