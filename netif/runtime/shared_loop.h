// A queue whose turns a DPDK program's own bursts take, so that a packet stays on one core. When
// the bursts pause, the queue's runner takes the turns, and sleeps as it does in the daemon.
//
// One thread at a time has the queue, and a burst never waits for it. One that finds it taken
// leaves its work in a ring. Whoever comes next does that work, and at the latest the runner does.
#pragma once

#include "netif/runtime/runner.h"

namespace ipoib {

class SharedLoop final : public Loop {
 public:
  // The runner takes over after a pause of between one and two of these.
  static constexpr Duration kHandover = 1ms;

  SharedLoop(Loop& inner, const Runner& runner) : inner_(inner), runner_(runner) {}

  // For the program's threads. Calls use() unless another thread has the queue.
  template <typename Use>
  void burst(Use use) {
    const unsigned before = state_.exchange(kTaken | kHadBurst, std::memory_order_acq_rel);
    if ((before & kTaken) == 0) {
      if (call_.load(std::memory_order_relaxed) != nullptr) run_waiting_call();
      use();
      state_.store(kHadBurst, std::memory_order_release);
    }
    // This burst may be the last, and may have left work that the runner's deadline does not cover.
    if ((before & kRunnerSleeps) != 0) runner_.wake();
  }
  // Only for the thread that has the queue. True if there was any work.
  bool take_turn(TimePoint now);

  // For the runner.
  void start(Poller& poller) override;
  bool poll(TimePoint now) override;
  TimePoint prepare_to_sleep(TimePoint now) override;
  void run_call(const Task& call) override;
  void fail() override;

 private:
  static constexpr unsigned kTaken = 1;
  static constexpr unsigned kHadBurst = 2;
  // It sleeps for longer than kHandover. Never with either of the others.
  static constexpr unsigned kRunnerSleeps = 4;

  bool try_take() { return (state_.fetch_or(kTaken) & kTaken) == 0; }
  void give_back() { state_.fetch_and(~kTaken); }
  void run_waiting_call();
  // Call it while an exception is being handled.
  void note_failure();

  Loop& inner_;
  const Runner& runner_;

  alignas(64) std::atomic<unsigned> state_ = 0;
  // The runner's, for whoever has the queue to run. Busy lcores would seldom leave it a gap.
  std::atomic<const Task*> call_ = nullptr;
  // For whoever has the queue.
  bool has_failed_ = false;
  Poller inner_poller_;

  // The runner's alone.
  alignas(64) TimePoint takes_over_at_{};
  bool has_events_ = false;
};

}  // namespace ipoib
