// Spreads received datagrams over the queues by flow, as Linux's RPS does. Peers know one QPN, so
// they all come to one queue, and most of their cost is the host's stack, which runs in the write.
#pragma once

#include "netif/host/flow_hash.h"
#include "netif/message/queue_context.h"

namespace ipoib {

class Spreader {
 public:
  explicit Spreader(const QueueContext& queue) : queue_(queue) {}

  // False if the frame is this queue's own. Otherwise it has been copied to another.
  bool spread(const SpreadFrame& message, Bytes frame) {
    const size_t queues = queue_.all_rings.size();
    // With enough others, receiving and copying are a fair share of the work.
    const size_t first = queues >= 4 ? 1 : 0;
    const size_t step = first + (hasher_.hash(frame) >> 16U) % (queues - first);
    if (step == 0) return false;
    is_in_use_ = true;
    const bool is_sent = ring(step).try_send(message, frame);
    IPOIB_CHECK(is_sent);
    queue_.counters.add(Count::kRxSpread);
    return true;
  }

  void flush() {
    for (size_t step = 1; is_in_use_ && step < queue_.all_rings.size(); ++step) ring(step).flush();
  }

  // While either is false, this queue is woken when that may have changed.
  bool has_room_for_batch() { return all_have_room(kLargestBatch); }
  bool has_all_been_delivered() { return all_have_room(kSpreadRingCapacity); }

 private:
  // One more record's room may be lost at the ring's end.
  static constexpr size_t kLargestBatch =
      (Datapath::kReceiveBudget + 1) * (kLargestIbMtu + sizeof(SpreadFrame) + 64);
  static_assert(kLargestBatch < kSpreadRingCapacity);

  SpreadRing& ring(size_t step) {
    return queue_.all_rings[(queue_.index + step) % queue_.all_rings.size()].spread;
  }

  bool all_have_room(size_t bytes) {
    for (size_t step = 1; is_in_use_ && step < queue_.all_rings.size(); ++step) {
      if (!ring(step).has_room(bytes)) return false;
    }
    return true;
  }

  QueueContext queue_;
  FlowHasher hasher_;
  bool is_in_use_ = false;
};

}  // namespace ipoib
