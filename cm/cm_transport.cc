#include "cm/cm_transport.h"

#include <fmt/format.h>

#include "cm/address_vectors.h"

namespace ipoib {

CmAgent::CmAgent(FabricContext& fabric, bool supports_connections)
    : fabric_(fabric),
      supports_connections_(supports_connections),
      hears_qp1_(supports_connections && fabric.management.claim_connection_management()),
      kernel_(supports_connections && !hears_qp1_ ? fabric.management.kernel_cm() : nullptr) {}

CmTransport CmAgent::standard_transport() const {
  if (hears_qp1_) return CmTransport::kQp1;
  return kernel_ != nullptr ? CmTransport::kKernel : CmTransport::kDatagram;
}

std::string CmAgent::explain_reach() const {
  if (!supports_connections_) return "no connections, since they are turned off";
  if (hears_qp1_) return "RC both ways with every peer, since we listen on QP1";
  return fmt::format("RC both ways with ipoibd; {}. {}",
                     kernel_ != nullptr ? "RC out and UD in with others" : "UD with others",
                     fabric_.management.why_claim_failed());
}

void CmAgent::send(const CmPacket& packet) const {
  if (packet.peer.transport == CmTransport::kKernel) return kernel_->send(packet.message);
  MadPacket mad = mad_to(packet.peer.path, packet.message.encode(), fabric_.port.info);
  mad.pkey_index = fabric_.port.pkey.index;
  fabric_.management.send_mad(mad);
}

}  // namespace ipoib
