#include "datapath/os/thread_worker.h"

#include "datapath/os/thread.h"

#include <poll.h>

namespace ipoib {

ThreadWorker::ThreadWorker(Poller& poller, unsigned threads) {
  ::sem_init(&wake_ups_, 0, 0);
  poller.watch(inbox_->descriptor(), EPOLLIN, [this](uint32_t) { collect(); });

  try {
    while (threads_.size() < threads) threads_.push_back(start_thread([this] { serve(); }));
  } catch (const Error&) {
    stop();
    throw;
  }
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
