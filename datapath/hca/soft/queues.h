// The soft adapter's completion queue and receive ring.
#pragma once

#include "datapath/hca/soft/device.h"

namespace ipoib::soft {

class SoftCompletionQueue final : public CompletionQueue {
 public:
  // As on hardware, a send keeps its place in the ring until its completion, or a later one, is
  // polled.
  struct Release {
    SoftQueuePair* queue_pair = nullptr;
    uint64_t sends = 0;
  };

  SoftCompletionQueue(Device& device, uint32_t depth);
  ~SoftCompletionQueue() override;

  int poll(std::span<ibv_wc> completions) override;
  void arm() override;

  // `common` has the fields that consecutive completions share.
  void add(const ibv_wc& common, uint64_t wr_id, uint32_t size, Release release);
  // Only the fields that verbs promises for a failure are set. The rest are noise.
  void add_failure(uint64_t wr_id, ibv_wc_status status, Qpn qpn, Release release);
  // The queue pair's entries stay, and may be polled after it is gone.
  void disown(const SoftQueuePair& queue_pair);

  // As mlx5 does when a queue pair is reset.
  void discard_entries_of(Qpn qpn);

  bool is_empty() const { return entries_.empty(); }

  // Lets the late entries that are due by then be polled.
  void reveal(TimePoint by);
  // When a late entry will raise an event.
  TimePoint deadline();

 private:
  struct Entry {
    ibv_wc completion;
    Release release;
    TimePoint due_at;
  };

  void notify() {
    if (std::exchange(armed_, false)) ++device_.completion_events;
  }
  void overrun();
  void show_newest_in_time();
  void sometimes_hurry();

  Device& device_;
  Ring<Entry> entries_;
  // The entries past this many are late.
  size_t visible_ = 0;
  Random noise_{0};
  bool armed_ = false;
  bool overrun_ = false;
};

[[gnu::always_inline]] inline void SoftCompletionQueue::add(const ibv_wc& common, uint64_t wr_id,
                                                            uint32_t size, Release release) {
  if (overrun_ || entries_.full()) return overrun();
  if (release.queue_pair != nullptr && device_.faults.strikes(Fault::kLostCompletion)) return;
  Entry& entry = entries_.push();
  entry.completion = common;
  entry.completion.wr_id = wr_id;
  entry.completion.byte_len = size;
  entry.release = release;
  entry.due_at = device_.now;
  if (visible_ + 1 < entries_.size() || device_.faults.is_on(Fault::kLateCompletion)) {
    return show_newest_in_time();
  }
  ++visible_;
  notify();
}

class SoftReceiveRing final : public ReceiveRing {
 public:
  struct Request {
    uint64_t wr_id;
    ibv_sge buffer;
  };

  SoftReceiveRing(Device& device, uint32_t depth, ReceiveOrder order)
      : device_(device), requests_(depth), depth_(static_cast<uint16_t>(depth)), order_(order) {}

  int post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) override;

  // Null if there is none. Valid until the next is posted.
  const Request* take() {
    if (requests_.empty()) return nullptr;
    if (order_ == ReceiveOrder::kNewestFirst) return &requests_.pop_newest();
    const Request* request = &requests_.front();
    requests_.pop();
    return request;
  }
  uint16_t depth() const { return depth_; }
  size_t posted() const { return requests_.size(); }

 private:
  Device& device_;
  Ring<Request> requests_;
  uint16_t depth_;
  ReceiveOrder order_;
};

}  // namespace ipoib::soft
