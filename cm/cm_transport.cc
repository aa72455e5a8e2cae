#include "cm/cm_transport.h"

#include "datapath/base/error.h"

namespace ipoib {
namespace {

void send_as_datagram(LocalPort& port, const CmPeer& to, const Mad& mad, TimePoint now) {
  port.counters.add(Count::kTxGenerated);
  UdChannel* channel = port.datapath.find_datagram_channel(to.local_endpoint);
  Packet packet = port.datapath.pool().take(kIpoibHeaderSize + mad.size());
  // It may overdraw the share, or a saturated link could never open a connection.
  if (channel == nullptr || !packet || channel->queue().backlog() >= 2 * kSharePackets) {
    return port.counters.add(Drop::kTxNoBuffer);
  }
  std::unique_ptr<AddressHandle> handle;
  try {
    handle = port.adapter.create_address_handle(to.path);
  } catch (const Error&) {
    return port.counters.add(Drop::kTxNoPath);
  }
  if (!handle) return port.counters.add(Drop::kTxNoPath);
  write_ipoib_header(packet.bytes(), EtherType::kConnectionManagement);
  store_bytes(packet.bytes(), kIpoibHeaderSize, mad);
  packet.meta().target = {handle->get(), to.remote_endpoint, kControlledQkey};
  port.datapath.send(channel->queue(), std::move(packet), now);
  port.datapath.retire(std::move(handle));
  port.datapath.flush();
}

}  // namespace

void send_cm_message(LocalPort& port, const CmPeer& to, const CmMessage& message, TimePoint now) {
  if (to.transport == CmTransport::kKernel) return port.management.kernel_cm()->send(message);
  if (!port.queue.is_first()) return port.queue.pass(0, to, message);
  if (to.transport == CmTransport::kDatagram)
    return send_as_datagram(port, to, message.encode(), now);
  port.management.send_mad(
      {.mad = message.encode(),
       .peer = to.path.lid,
       .service_level = to.path.service_level,
       .pkey_index = port.management.find_pkey(port.pkey.pkey).value_or(port.pkey).index});
}

}  // namespace ipoib
