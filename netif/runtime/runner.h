// A thread with the poll, arm and sleep loop. The Interface and every queue are each run by one.
#pragma once

#include <future>
#include <thread>

#include "datapath/os/inbox.h"
#include "datapath/os/poller.h"

namespace ipoib {

// What a thread does once it finds no work: sleep, look on for a moment first, or never sleep.
enum class PollMode { kEvent, kAdaptive, kBusy };

// What a Runner runs. Every call is on the runner's thread.
class Loop : public NonMovable {
 public:
  virtual void start(Poller& poller) = 0;
  // One turn. True if there was any work.
  virtual bool poll(TimePoint now) = 0;
  // The thread may then sleep until the returned time, or until the poller has an event.
  virtual TimePoint prepare_to_sleep(TimePoint now) = 0;
  // Runs another thread's call between two turns.
  virtual void run_call(const Task& call) { call(); }
  // One of the first three has thrown the current exception, and none of them is called again.
  virtual void fail() = 0;
};

class Runner {
 public:
  // How long kAdaptive goes on looking after it last found work.
  static constexpr Duration kSpinTime = 50us;

  Runner();
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() { stop(); }

  // Throws if the thread cannot start, or may not run on that CPU.
  void start(Loop& loop, const std::string& name, std::optional<unsigned> cpu = {});
  // Returns once the thread has run what was posted, and has ended.
  void stop();

  // The rest are for any thread, and only call() waits.
  void wake() const { wake_.signal(); }
  void set_poll_mode(PollMode mode);
  void post(Task task) { calls_.post(std::move(task)); }
  size_t posted() const { return calls_.size(); }

  // Runs `function` between two turns, and returns or throws what it does.
  template <typename Function>
  auto call(Function function) {
    if (!thread_.joinable()) return function();
    const auto task =
        std::make_shared<std::packaged_task<decltype(function())()>>(std::move(function));
    auto result = task->get_future();
    post([this, task] { loop_->run_call([&task] { (*task)(); }); });
    return result.get();
  }

 private:
  void run();
  Duration take_turn();

  Poller poller_;
  EventFd wake_;
  Inbox calls_;
  Loop* loop_ = nullptr;
  std::atomic<PollMode> poll_mode_ = PollMode::kEvent;
  bool must_stop_ = false;
  TimePoint spin_until_{};
  std::thread thread_;
};

}  // namespace ipoib
