// Gives a soft adapter the traits of real ones that no rig has: errands that take time, no shared
// receive queues, and UD checksum offload.
#pragma once

#include <deque>

#include "datapath/hca/forwarding_adapter.h"

namespace ipoib::testing {

struct Quirks {
  // How long each half of an errand takes. With none, errands run at once.
  std::optional<Duration> errand_time{};
  bool has_srq = true;
  bool checksums_datagrams = false;
};

class QuirkyAdapter final : public ForwardingAdapter {
 public:
  QuirkyAdapter(std::unique_ptr<Adapter> inner, const Quirks& chosen)
      : ForwardingAdapter(std::move(inner)), quirks(chosen) {}

  AdapterLimits limits() const override;
  std::unique_ptr<ReceiveRing> create_srq(uint32_t depth) override;
  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairConfig& config) override;
  void sift(std::span<ReceivedDatagram> datagrams) override;

  void run_aside(const std::function<void()>& work, const std::function<void()>& done) override;
  void finish_errands() override;
  void advance(TimePoint now) override;
  TimePoint prepare_to_sleep() override;

  Quirks quirks;
  // Calls that would have blocked, made outside an errand.
  unsigned blocking_calls = 0;
  unsigned checksums_made = 0;
  // Whether it tells the driver that it has found a datagram's checksums right.
  bool vouches_for_checksums = false;

 private:
  class WatchedQueuePair;

  void note_blocking_call() { blocking_calls += is_in_errand_ ? 0 : 1; }
  void take_step();

  // The halves of errands, in order.
  std::deque<std::function<void()>> steps_;
  TimePoint now_{};
  TimePoint step_at_ = kNever;
  bool is_in_errand_ = false;
};

}  // namespace ipoib::testing
