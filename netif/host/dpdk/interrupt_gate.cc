#include "netif/host/dpdk/interrupt_gate.h"

#include <rte_alarm.h>

#include "datapath/base/error.h"
#include "datapath/base/time.h"

namespace ipoib::dpdk {
namespace {

// A timer that was due at once would run before the thread looked at its descriptors.
constexpr uint64_t kRoundMicroseconds = 20;
// Far longer than a busy machine keeps a thread from running, and far shorter than the watchdog.
constexpr Duration kPatience = 1s;

}  // namespace

InterruptGate::~InterruptGate() {
  {
    const std::scoped_lock lock(mutex_);
    state_ = State::kLeaving;
    changed_.notify_all();
  }
  // This waits for the thread to leave wait_at().
  rte_eal_alarm_cancel(wait_at, this);
}

void InterruptGate::close() {
  std::unique_lock lock(mutex_);
  if (state_ == State::kComing) return;
  if (is_closed()) {
    order(State::kGoingRound, lock);
  } else {
    summon();
  }
  changed_.wait_for(lock, kPatience, [this] { return state_ != State::kComing; });
  if (state_ == State::kFree) throw_system_error(ENOMEM, "set an timer of DPDK's");
}

void InterruptGate::open() {
  std::unique_lock lock(mutex_);
  if (is_closed()) order(State::kLeaving, lock);
}

void InterruptGate::order(State next, std::unique_lock<std::mutex>& lock) {
  state_ = next;
  changed_.notify_all();
  changed_.wait(lock, [&] { return state_ != next; });
}

void InterruptGate::summon() {
  const bool is_set = rte_eal_alarm_set(kRoundMicroseconds, wait_at, this) == 0;
  state_ = is_set ? State::kComing : State::kFree;
}

void InterruptGate::wait_at(void* gate) {
  auto& self = *static_cast<InterruptGate*>(gate);
  std::unique_lock lock(self.mutex_);
  if (self.state_ != State::kComing) return;
  self.state_ = State::kWaiting;
  self.changed_.notify_all();
  self.changed_.wait(lock, [&] { return self.state_ != State::kWaiting; });
  if (self.state_ == State::kGoingRound) {
    self.summon();
  } else {
    self.state_ = State::kFree;
  }
  self.changed_.notify_all();
}

}  // namespace ipoib::dpdk
