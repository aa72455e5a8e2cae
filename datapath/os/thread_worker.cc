#include "datapath/os/thread_worker.h"

#include <poll.h>

#include <csignal>

namespace ipoib {

ThreadWorker::ThreadWorker(Poller& poller, unsigned threads) {
  ::sem_init(&wake_ups_, 0, 0);
  poller.watch(inbox_->descriptor(), EPOLLIN, [this](uint32_t) { collect(); });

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

void ThreadWorker::submit(Task work, Task done) {
  jobs_.push({std::move(work), std::move(done)});
  ++unfinished_;
  ::sem_post(&wake_ups_);
}

void ThreadWorker::serve() {
  for (;;) {
    if (::sem_wait(&wake_ups_) != 0) continue;
    if (is_stopping_) return;
    std::unique_lock lock(consumer_mutex_);
    Job job = *jobs_.pop();
    lock.unlock();
    try {
      std::exchange(job.work, {})();
    } catch (...) {
      job.done = [failure = std::current_exception()] { std::rethrow_exception(failure); };
    }
    inbox_->post([this, done = std::move(job.done)] {
      --unfinished_;
      if (done) done();
    });
  }
}

void ThreadWorker::collect() {
  inbox_->clear_descriptor();
  inbox_->run();
}

void ThreadWorker::finish() {
  for (collect(); unfinished_ > 0 && !is_stopping_; collect()) {
    pollfd posted{inbox_->descriptor(), POLLIN, 0};
    ::poll(&posted, 1, -1);
  }
}

void ThreadWorker::stop() {
  is_stopping_ = true;
  for (size_t count = threads_.size(); count > 0; --count) ::sem_post(&wake_ups_);
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
  jobs_.clear();
  inbox_->discard();
}

}  // namespace ipoib
