#include "netif/tx/handover.h"

namespace ipoib {

bool Handover::flush() {
  const size_t before = backlog();
  if (before == 0) return false;
  PacketRing& punts = queue_.rings.host_punts;
  while (!punts_.empty() &&
         punts.try_send(PacketTransfer{punts_.front().meta()}, punts_.front().bytes()))
    punts_.pop();
  punts.flush();

  for (; !to_other_queues_.empty(); to_other_queues_.pop()) {
    const Packet& packet = to_other_queues_.front();
    QueueRings& owner = queue_.all_rings[queue_.view.find(packet.meta().endpoint)->queue];
    if (!owner.handovers[queue_.index].try_send(PacketTransfer{packet.meta()}, packet.bytes()))
      break;
    queue_.counters.add(Count::kQueueHandovers);
  }
  for (QueueRings& other : queue_.all_rings) other.handovers[queue_.index].flush();
  return backlog() != before;
}

bool Handover::receive_handed_over(PacketList& packets) {
  bool worked = false;
  for (PacketRing& ring : queue_.rings.handovers) worked |= receive(ring, packets);
  return worked;
}

bool Handover::has_incoming() const {
  return !queue_.rings.injected.empty() ||
         !std::ranges::all_of(queue_.rings.handovers, &PacketRing::empty);
}

bool Handover::receive(PacketRing& ring, PacketList& packets) {
  return ring.receive([&](const PacketTransfer& transfer, Bytes bytes) {
    if (queue_.rings.to_queue.received() < transfer.messages_before ||
        queue_.view.find(transfer.meta.endpoint) == nullptr)
      return false;
    Packet packet = queue_.datapath.pool().take(bytes.size());
    if (!packet) return false;
    store_bytes(packet.bytes(), 0, bytes);
    packet.meta() = transfer.meta;
    packets.push(std::move(packet));
    return true;
  });
}

}  // namespace ipoib
