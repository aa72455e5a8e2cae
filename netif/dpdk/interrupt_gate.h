// Keeps DPDK's interrupt thread waiting. When a memif client leaves, that thread unmaps the rings,
// with no regard for a burst that is reading them. So it may run only between bursts.
#pragma once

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
  void close();
  void open();

 private:
  // The interrupt thread's. Between our calls it is kFree or kWaiting, and does not change.
  enum class State { kFree, kComing, kWaiting, kGoingRound, kLeaving };

  static void wait_at(void* gate);
  void summon();
  void order(State next);

  std::mutex mutex_;
  std::condition_variable changed_;
  State state_ = State::kFree;
};

}  // namespace ipoib::dpdk
