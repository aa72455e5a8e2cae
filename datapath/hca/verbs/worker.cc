#include "datapath/hca/verbs/worker.h"

#include <sys/eventfd.h>

#include <cerrno>
#include <csignal>

#include "datapath/base/error.h"

namespace ipoib::verbs {

Worker::Worker(Poller& poller, unsigned threads) : bell_(::eventfd(0, EFD_CLOEXEC)) {
  if (!bell_) throw_system_error(errno, "create an eventfd");
  poller.watch(bell_.get(), [this] { collect(); });

  // A thread inherits its mask, and signals are for the owner.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = 0;
  try {
    while (threads_.size() < threads) threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error& failure) {
    error = failure.code().value();
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error == 0) return;
  stop();
  throw_system_error(error, "start a thread", "raise the limit on tasks");
}

void Worker::run(Task work, Task done) {
  {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back({std::move(work), std::move(done)});
  }
  changed_.notify_all();
}

void Worker::tell_owner(Task task) {
  {
    const std::scoped_lock lock(mutex_);
    finished_.push_back(std::move(task));
  }
  ::eventfd_write(bell_.get(), 1);
}

void Worker::serve() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [this] { return is_stopping_ || !waiting_.empty(); });
    if (is_stopping_) return;
    Errand errand = std::move(waiting_.front());
    waiting_.pop_front();
    ++running_;
    lock.unlock();
    try {
      std::exchange(errand.work, {})();
    } catch (...) {
      errand.done = [failure = std::current_exception()] { std::rethrow_exception(failure); };
    }
    if (errand.done) tell_owner(std::exchange(errand.done, {}));
    lock.lock();
    --running_;
    changed_.notify_all();
  }
}

bool Worker::collect() {
  eventfd_t rings = 0;
  ::eventfd_read(bell_.get(), &rings);
  std::vector<Task> tasks;
  {
    const std::scoped_lock lock(mutex_);
    tasks.swap(finished_);
  }
  for (const Task& task : tasks) task();
  return !tasks.empty();
}

void Worker::finish() {
  do {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_stopping_ || (waiting_.empty() && running_ == 0); });
  } while (collect());
}

void Worker::stop() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
  waiting_.clear();
  finished_.clear();
}

}  // namespace ipoib::verbs
