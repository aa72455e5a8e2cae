// The receive path's control packets: ARP, ND and DHCP from the fabric. It learns neighbours from
// them, puts each in Ethernet's form, and has the queue that received it write it to the host.
#pragma once

#include "netif/control/bond_follower.h"
#include "netif/control/tx_translator.h"

namespace ipoib {

class RxTranslator {
 public:
  // RFC 4443 2.4 (f) wants errors limited. A sender that is left out is told at its next packet.
  static constexpr unsigned kErrorsPerPeriod = 100;
  static constexpr Duration kErrorPeriod = 100ms;

  RxTranslator(Tables& tables, TxTranslator& tx, BondFollower& bond)
      : tables_(tables), tx_(tx), bond_(bond) {}

  void handle_punt(unsigned queue, RxSource source, MutableBytes frame, TimePoint now);
  // Tells the packet's sender of the endpoint's MTU.
  void report_too_big(const TooBigForEndpoint& packet, Bytes frame, TimePoint now);

 private:
  struct Frame {
    const RxSource& source;
    EthernetHeader ethernet;
    // From the ARP or IP header on.
    MutableBytes payload;
    std::optional<IpHeader> ip;
  };

  Lid port_lid_of(const RxSource& source) const;
  // Each returns why the packet must be dropped, if it must.
  std::optional<Drop> translate_arp(Frame& frame, TimePoint now);
  std::optional<Drop> translate_nd(Frame& frame, TimePoint now);
  void translate_dhcp(const Frame& frame);
  void note_claim(const IpAddress& address, const LinkAddress& owner, TimePoint now);
  void answer_hello(const Gid& port, const Mac& peer);

  Tables& tables_;
  TxTranslator& tx_;
  BondFollower& bond_;
  TimePoint error_period_ends_at_{};
  unsigned errors_left_ = 0;
};

}  // namespace ipoib
