// The Interface's way to reach its queues, and through them the host and the fabric.
#pragma once

#include "netif/message/messages.h"

namespace ipoib {

class QueueSet {
 public:
  QueueSet(std::deque<QueueRings>& rings, Counters& counters)
      : rings_(rings), counters_(counters) {}

  unsigned size() const { return static_cast<unsigned>(rings_.size()); }
  QueueRings& operator[](unsigned queue) { return rings_[queue]; }

  // These are never dropped. While any backlog remains, the Interface reads nothing from the
  // queues.
  template <typename Message>
  void send(unsigned queue, const Message& message) {
    rings_[queue].to_queue.send(message);
  }
  template <typename Message>
  void send_to_all(const Message& message) {
    for (QueueRings& queue : rings_) queue.to_queue.send(message);
  }
  bool is_backed_up() const {
    return std::ranges::any_of(
        rings_, [](const QueueRings& queue) { return queue.to_queue.backlog() > 0; });
  }

  // For a message that its protocol repeats.
  template <typename Message>
  void offer(unsigned queue, const Message& message) {
    has_room(queue) ? send(queue, message) : counters_.add(Count::kQueueMessagesLost);
  }

  void deliver(unsigned queue, Bytes frame, const std::optional<RxSource>& source) {
    if (!has_room(queue)) return counters_.add(Drop::kRxHostRefused);
    rings_[queue].to_queue.send(FrameForHost{source}, frame);
  }
  // A frame that the link made. `origin` is the counter that explains it.
  void tell_host(Bytes frame, Count origin = Count::kRxGenerated) {
    counters_.add(origin);
    deliver(kHomeQueue, frame, std::nullopt);
  }

  // Call inject() only while this is true.
  bool can_inject() const {
    return std::ranges::all_of(
        rings_, [](const QueueRings& queue) { return queue.injected.backlog() == 0; });
  }
  // `queue` has the queue pair of the packet's endpoint.
  void inject(unsigned queue, const PacketMeta& meta, Bytes packet) {
    rings_[queue].injected.send(PacketTransfer{meta, rings_[queue].to_queue.sent()}, packet);
  }

  // True if a backlog shrank.
  bool flush() {
    bool has_shrunk = false;
    for (QueueRings& queue : rings_) {
      has_shrunk |= queue.to_queue.flush();
      has_shrunk |= queue.injected.flush();
    }
    return has_shrunk;
  }

 private:
  bool has_room(unsigned queue) const {
    return rings_[queue].to_queue.backlog() < kMaxMessageBacklog;
  }

  std::deque<QueueRings>& rings_;
  Counters& counters_;
};

}  // namespace ipoib
