// Where calls that can block are run, so that they hold up no packet. This class runs them in
// place, which suits calls that never block. os/thread_worker.h runs them on threads.
#pragma once

#include <functional>

#include "datapath/base/non_movable.h"

namespace ipoib {

using Task = std::function<void()>;

class Worker : public NonMovable {
 public:
  // A job: `work` where it may block, and then `done` on the caller's thread. Jobs run in order,
  // and both halves may run before this returns.
  virtual void submit(Task work, Task done) {
    work();
    done();
  }
  // Returns once every job is done, those that a `done` submits included.
  virtual void finish() {}
};

}  // namespace ipoib
