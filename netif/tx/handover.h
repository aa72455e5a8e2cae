// Packets that change threads on their way out: punted to the Interface, injected by it, or handed
// to the queue that must send them. Each is copied through a ring, and waits here if that is full.
#pragma once

#include "netif/message/queue_context.h"
#include "netif/tx/admission.h"

namespace ipoib {

class Handover {
 public:
  explicit Handover(const QueueContext& queue) : queue_(queue) {}

  void punt(Packet packet) { punts_.push(queue_.datapath.pool().compact(std::move(packet))); }
  // Each goes to the queue that has its endpoint's queue pair.
  PacketList& to_other_queues() { return to_other_queues_; }

  // Call it at the end of each turn. True if a packet left.
  bool flush();
  bool has_room_for_punts() const { return is_within_share(punts_.size(), punts_.large_count()); }
  bool awaits_other_queue() const { return !to_other_queues_.empty(); }
  size_t backlog() const { return punts_.size() + to_other_queues_.size(); }

  // Each appends a bounded batch, and is true if there was one.
  bool receive_injected(PacketList& packets) { return receive(queue_.rings.injected, packets); }
  bool receive_handed_over(PacketList& packets);
  bool has_incoming() const;

 private:
  bool receive(PacketRing& ring, PacketList& packets);

  QueueContext queue_;
  PacketList punts_;
  PacketList to_other_queues_;
};

}  // namespace ipoib
