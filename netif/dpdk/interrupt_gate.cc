#include "netif/dpdk/interrupt_gate.h"

#include <rte_alarm.h>

#include "datapath/base/error.h"

namespace ipoib::dpdk {
namespace {

// An alarm that was due at once would run before the thread looked at its descriptors.
constexpr uint64_t kRoundMicroseconds = 20;

}  // namespace

InterruptGate::~InterruptGate() {
  open();
  // This waits for the thread to leave wait_at().
  rte_eal_alarm_cancel(wait_at, this);
}

void InterruptGate::close() {
  order(is_closed() ? State::kGoingRound : State::kComing);
  if (!is_closed()) throw_system_error(ENOMEM, "set an alarm of DPDK's");
}

void InterruptGate::open() {
  if (is_closed()) order(State::kLeaving);
}

void InterruptGate::order(State next) {
  std::unique_lock lock(mutex_);
  state_ = next;
  if (next == State::kComing) summon();
  changed_.notify_all();
  changed_.wait(lock, [this] { return state_ == State::kFree || state_ == State::kWaiting; });
}

void InterruptGate::summon() {
  const bool is_set = rte_eal_alarm_set(kRoundMicroseconds, wait_at, this) == 0;
  state_ = is_set ? State::kComing : State::kFree;
}

void InterruptGate::wait_at(void* gate) {
  auto& self = *static_cast<InterruptGate*>(gate);
  std::unique_lock lock(self.mutex_);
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
