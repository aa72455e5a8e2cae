// Threads for the calls that block. The owner's thread takes the lock only to hand over an errand
// or to collect finished ones, and no thread holds it during a call.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "datapath/hca/verbs/poller.h"

namespace ipoib::verbs {

class Worker {
 public:
  using Task = std::function<void()>;

  // With one thread, errands run in order.
  Worker(Poller& poller, unsigned threads);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  // `done` runs from the poller. What `work` throws is thrown there in its place.
  void run(Task work, Task done = {});
  // From any thread: has the poller run `task`.
  void tell_owner(Task task);

  // Returns once every errand is done, those that `done` starts included.
  void finish();
  // Waits for the calls in progress, and drops everything else.
  void stop();

 private:
  struct Errand {
    Task work;
    Task done;
  };

  void serve();
  bool collect();

  FileDescriptor bell_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Errand> waiting_;
  std::vector<Task> finished_;
  unsigned running_ = 0;
  bool is_stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace ipoib::verbs
