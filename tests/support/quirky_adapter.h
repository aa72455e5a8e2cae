// Gives a soft adapter the traits of real ones that no rig has: jobs that take time, no shared
// receive queues, UD checksum offload, a small largest CQ, and queue pairs that start only once.
#pragma once

#include <deque>

#include "datapath/hca/forwarding.h"

namespace ipoib::testing {

struct Quirks {
  // How long each half of a job takes. With none, jobs run at once.
  std::optional<Duration> job_time{};
  bool has_srq = true;
  bool checksums_datagrams = false;
  std::optional<uint32_t> largest_cq{};
  // As on irdma: a queue pair has no SQE, takes RESET for ERR, and so never gets back to INIT.
  bool starts_queue_pairs_once = false;
};

// Runs each half of a job a set time after the last.
class SlowWorker final : public Worker {
 public:
  explicit SlowWorker(const Quirks& quirks) : quirks_(quirks) {}

  void submit(Task work, Task done) override;
  void finish() override;
  void advance(TimePoint now);
  TimePoint deadline() const { return step_at_; }
  bool is_working() const { return is_working_; }

 private:
  void take_step();

  const Quirks& quirks_;
  // The halves of jobs, in order.
  std::deque<Task> steps_;
  TimePoint now_{};
  TimePoint step_at_ = kNever;
  bool is_working_ = false;
};

class QuirkyAdapter final : public ForwardingAdapter {
 public:
  QuirkyAdapter(std::unique_ptr<Adapter> inner, const Quirks& chosen)
      : ForwardingAdapter(std::move(inner)), quirks(chosen) {}

  AdapterLimits limits() const override;
  std::unique_ptr<ReceiveRing> create_srq(uint32_t depth) override;
  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairConfig& config) override;
  void normalize_rx(std::span<RxCompletion> batch) override;

  Worker& worker() override { return worker_; }
  void advance(TimePoint now) override;
  TimePoint prepare_to_sleep() override;

  Quirks quirks;
  // Calls that would have blocked, made outside a job.
  unsigned blocking_calls = 0;
  unsigned checksums_made = 0;
  // Each RNR timer that a queue pair has been given, in order.
  std::vector<uint8_t> rnr_timers;
  // Whether it tells the driver that it has found a datagram's checksums right.
  bool vouches_for_checksums = false;

 private:
  class WatchedQueuePair;

  void note_blocking_call() { blocking_calls += worker_.is_working() ? 0 : 1; }

  SlowWorker worker_{quirks};
};

// Wraps each of the port's adapters in a QuirkyAdapter.
void add_quirks(Port& port, const Quirks& quirks);

}  // namespace ipoib::testing
