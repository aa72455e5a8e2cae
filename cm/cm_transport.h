// The ways that CM messages travel. QP1 is the standard one, but only one program on a port can
// hear it. Where that is the kernel, it will speak for us when we open a connection. Our own
// instances can also use their UD queue pairs, which always works.
#pragma once

#include "cm/local_port.h"
#include "datapath/wire/cm_messages.h"

namespace ipoib {

enum class CmTransport { kQp1, kDatagram, kKernel };

constexpr std::string_view name_of(CmTransport transport) {
  if (transport == CmTransport::kQp1) return "qp1";
  return transport == CmTransport::kKernel ? "kernel" : "ud";
}

// The far end of an exchange.
struct CmPeer {
  CmTransport transport = CmTransport::kQp1;
  AddressVector path{};
  // Its UD queue pair and ours, for kDatagram.
  Qpn remote_endpoint{};
  Qpn local_endpoint{};

  bool is_same_as(const CmPeer& other) const {
    return transport == other.transport && path.lid == other.path.lid &&
           (transport == CmTransport::kQp1 || remote_endpoint == other.remote_endpoint);
  }
};

// The message may be lost; the state machine sends it again.
void send_cm_message(LocalPort& port, const CmPeer& to, const CmMessage& message, TimePoint now);

}  // namespace ipoib
