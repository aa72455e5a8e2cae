// A queue whose turns a DPDK program's own bursts take, so that a packet stays on one core. When
// the bursts pause, the queue's runner takes the turns, and sleeps as it does in the daemon. One
// mutex lets one thread at a time be the queue's.
#pragma once

#include <mutex>

#include "netif/runtime/runner.h"

namespace ipoib {

class SharedLoop final : public Loop {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // The runner takes over after a pause of between one and two of these.
  static constexpr Duration kHandover = 1ms;

  SharedLoop(Loop& inner, const Runner& runner) : inner_(inner), runner_(runner) {}

  // For the program's threads.
  Lock lock();
  // The runner may share the caller's CPU, and a thread that is preempted inside a mempool makes
  // all others spin there. So the caller sleeps until the runner's turn is over, and that is its
  // last.
  Lock lock_for_burst();
  // For a burst that only polls. The lock is not held if another thread has the queue, or wants it.
  Lock try_lock_for_burst(bool wants_turn);
  // These two need the lock.
  void take_turn(TimePoint now);
  void end_burst();

  // For the runner.
  void start(Poller& poller) override;
  bool poll(TimePoint now) override;
  TimePoint prepare_to_sleep(TimePoint now) override;
  void run_call(const Task& call) override;
  void fail() override;

 private:
  Loop& inner_;
  const Runner& runner_;

  std::mutex mutex_;
  // Under the mutex.
  Poller inner_poller_;
  bool runner_sleeps_ = false;
  bool has_failed_ = false;

  std::atomic<unsigned> waiting_for_mutex_ = 0;
  std::atomic<bool> had_burst_ = false;
  std::atomic<bool> runner_takes_turns_ = false;
  // The runner's alone.
  bool has_events_ = false;
};

}  // namespace ipoib
