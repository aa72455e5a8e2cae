// Keeps DPDK's interrupt thread waiting. When a memif client leaves, that thread unmaps the rings,
// with no regard for a burst that is reading them. So it may run only between bursts.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

namespace ipoib::dpdk {

class InterruptGate {
 public:
  InterruptGate() = default;
  InterruptGate(const InterruptGate&) = delete;
  InterruptGate& operator=(const InterruptGate&) = delete;
  ~InterruptGate();

  bool is_closed() const { return state_ == State::kWaiting; }

  // Returns once the thread is waiting. If it already was, it first handles what has come since.
  // A thread that is held up, as by a lack of descriptors, is waited for only once and not for
  // long. The gate then closes by itself when the thread arrives.
  void close();
  void open();

 private:
  // The interrupt thread's. Between our calls, the only change is from kComing to kWaiting.
  enum class State { kFree, kComing, kWaiting, kGoingRound, kLeaving };

  static void wait_at(void* gate);
  void summon();
  void order(State next, std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<State> state_ = State::kFree;
};

}  // namespace ipoib::dpdk
