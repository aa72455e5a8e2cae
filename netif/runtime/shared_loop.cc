#include "netif/runtime/shared_loop.h"

namespace ipoib {
namespace {

// Longer than most turns.
constexpr Duration kCallPause = 20us;

}  // namespace

bool SharedLoop::take_turn(TimePoint now) {
  try {
    return !has_failed_ && inner_.poll(now);
  } catch (const std::exception&) {
    note_failure();
    return false;
  }
}

void SharedLoop::note_failure() {
  if (!std::exchange(has_failed_, true)) inner_.fail();
}

void SharedLoop::run_waiting_call() {
  const Task* call = call_.load(std::memory_order_acquire);
  if (call == nullptr) return;
  try {
    (*call)();
  } catch (const std::exception&) {
    note_failure();
  }
  call_.store(nullptr, std::memory_order_release);
}

void SharedLoop::run_call(const Task& call) {
  call_.store(&call, std::memory_order_release);
  while (call_.load(std::memory_order_acquire) != nullptr) {
    if (try_take()) {
      run_waiting_call();
      give_back();
    } else {
      std::this_thread::sleep_for(kCallPause);
    }
  }
}

// No burst comes before the runner has answered a call.
void SharedLoop::start(Poller& poller) {
  inner_.start(inner_poller_);
  poller.watch(inner_poller_.descriptor(), EPOLLIN,
               [this](uint32_t /*events*/) { has_events_ = true; });
}

bool SharedLoop::poll(TimePoint now) {
  if ((state_.fetch_and(kTaken) & kHadBurst) != 0) takes_over_at_ = now + kHandover;
  // Even while the bursts take every turn, somebody has to hear the adapter.
  if (std::exchange(has_events_, false)) run_call([this] { inner_poller_.dispatch(); });
  if (now < takes_over_at_) return false;
  if (!try_take()) {
    takes_over_at_ = now + kHandover;
    return false;
  }
  const bool worked = take_turn(now);
  give_back();
  return worked;
}

TimePoint SharedLoop::prepare_to_sleep(TimePoint now) {
  if (now < takes_over_at_) return takes_over_at_;
  if (!try_take()) return now;
  TimePoint deadline = kNever;
  try {
    if (!has_failed_) deadline = inner_.prepare_to_sleep(now);
  } catch (const std::exception&) {
    note_failure();
  }
  // A burst that has come since poll() may have left work, and would not know to wake us.
  unsigned without_burst = kTaken;
  if (deadline > now && state_.compare_exchange_strong(without_burst, kRunnerSleeps))
    return deadline;
  give_back();
  return now;
}

void SharedLoop::fail() {
  run_call([cause = std::current_exception()] { std::rethrow_exception(cause); });
}

}  // namespace ipoib
