#include "netif/runtime/shared_loop.h"

namespace ipoib {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

}  // namespace

SharedLoop::Lock SharedLoop::lock() {
  Lock lock(mutex_, std::try_to_lock);
  if (lock) return lock;
  ++waiting_for_mutex_;
  lock.lock();
  --waiting_for_mutex_;
  return lock;
}

SharedLoop::Lock SharedLoop::lock_for_burst() {
  had_burst_.store(true, kRelaxed);
  return lock();
}

SharedLoop::Lock SharedLoop::try_lock_for_burst(bool wants_turn) {
  if (runner_takes_turns_.load(kRelaxed)) return lock_for_burst();
  return wants_turn && waiting_for_mutex_.load(kRelaxed) == 0 ? Lock(mutex_, std::try_to_lock)
                                                              : Lock();
}

void SharedLoop::take_turn(TimePoint now) {
  try {
    if (!has_failed_) inner_.poll(now);
  } catch (const std::exception&) {
    has_failed_ = true;
    inner_.fail();
  }
}

// This burst may be the last, and may have left work that the runner's deadline does not cover.
void SharedLoop::end_burst() {
  had_burst_.store(true, kRelaxed);
  if (std::exchange(runner_sleeps_, false)) runner_.wake();
}

void SharedLoop::start(Poller& poller) {
  const Lock held = lock();
  inner_.start(inner_poller_);
  poller.watch(inner_poller_.descriptor(), EPOLLIN,
               [this](uint32_t /*events*/) { has_events_ = true; });
}

bool SharedLoop::poll(TimePoint now) {
  const bool is_needed = !had_burst_.exchange(false, kRelaxed);
  runner_takes_turns_.store(is_needed, kRelaxed);
  if (!has_events_ && !is_needed) return false;
  const Lock held = lock();
  if (has_failed_) throw Error("the queue has failed");
  runner_sleeps_ = false;
  // Even while the bursts take every turn, somebody has to hear the adapter.
  if (std::exchange(has_events_, false)) inner_poller_.dispatch();
  return is_needed && inner_.poll(now);
}

TimePoint SharedLoop::prepare_to_sleep(TimePoint now) {
  if (!runner_takes_turns_.load(kRelaxed)) return now + kHandover;
  const Lock held = lock();
  if (has_failed_ || had_burst_.load(kRelaxed)) return now;
  const TimePoint deadline = inner_.prepare_to_sleep(now);
  runner_sleeps_ = deadline > now;
  runner_takes_turns_.store(!runner_sleeps_, kRelaxed);
  return deadline;
}

void SharedLoop::run_call(const Task& call) {
  const Lock held = lock();
  call();
}

void SharedLoop::fail() {
  const Lock held = lock();
  runner_takes_turns_.store(false, kRelaxed);
  if (!std::exchange(has_failed_, true)) inner_.fail();
}

}  // namespace ipoib
