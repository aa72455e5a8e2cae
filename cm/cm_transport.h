// The ways that CM messages travel. QP1 is the standard one, but only one program on a port can
// hear it. Where that is the kernel, it will speak for us when we open a connection. Our own
// instances can also use their UD queue pairs, which always works.
#pragma once

#include <algorithm>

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
  // Its UD queue pair, for kDatagram, and our endpoint.
  Qpn remote_endpoint{};
  Qpn local_endpoint{};

  bool is_same_as(const CmPeer& other) const {
    return transport == other.transport && path.lid == other.path.lid &&
           (transport == CmTransport::kQp1 || remote_endpoint == other.remote_endpoint);
  }
};

// A message on its way to or from `peer`. It may be lost; the state machine sends it again.
struct CmPacket {
  CmPeer peer{};
  CmMessage message{};
};

// The queue that a received message concerns. Our communication IDs are their queue's index modulo
// `queues`. A REQ goes to one of the first `accepting` by the peer's ID, as its repeats then do.
constexpr unsigned queue_for(const CmMessage& message, unsigned queues, unsigned accepting) {
  return message.kind == CmKind::kRequest ? message.local_id % std::min(accepting, queues)
                                          : message.remote_id % queues;
}

// The transports that a management port offers.
class CmAgent {
 public:
  // Takes QP1 if it is free. Without it, only our own instances can connect to us.
  CmAgent(FabricContext& fabric, bool supports_connections);

  bool supports_connections() const { return supports_connections_; }
  bool hears_qp1() const { return hears_qp1_; }
  // How we open a connection to a peer that has the RC flag.
  CmTransport standard_transport() const;
  // Which peers have RC in which direction, and why.
  std::string explain_reach() const;

  // By QP1 or the kernel.
  void send(const CmPacket& packet) const;
  // Null unless it is the standard transport.
  KernelCm* kernel() const { return kernel_; }

 private:
  FabricContext& fabric_;
  bool supports_connections_;
  bool hears_qp1_;
  KernelCm* kernel_;
};

}  // namespace ipoib
