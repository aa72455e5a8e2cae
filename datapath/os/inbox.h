// Tasks that any thread posts and one thread, the owner, runs in order. Neither side waits.
#pragma once

#include "datapath/base/mpsc_queue.h"
#include "datapath/base/worker.h"
#include "datapath/os/event_fd.h"

namespace ipoib {

class Inbox {
 public:
  void post(Task task) {
    tasks_.push(std::move(task));
    posted_.signal();
  }
  size_t size() const { return tasks_.size(); }

  // For the owner. The descriptor is readable from post() until clear_descriptor().
  int descriptor() const { return posted_.descriptor(); }
  void clear_descriptor() const { posted_.clear(); }
  // Runs the tasks that were posted before the call.
  void run() {
    for (size_t count = size(); count > 0; --count) {
      if (const auto task = tasks_.pop()) (*task)();
    }
  }
  void discard() { tasks_.clear(); }

 private:
  MpscQueue<Task> tasks_;
  EventFd posted_;
};

}  // namespace ipoib
