// Threads for the calls that block. The owner's thread waits for them only in finish() and stop().
// The tables of its users limit the number of jobs.
#pragma once

#include <semaphore.h>

#include <mutex>
#include <thread>
#include <vector>

#include "datapath/os/inbox.h"
#include "datapath/os/poller.h"

namespace ipoib {

class ThreadWorker final : public Worker {
 public:
  // Jobs run in order only with one thread.
  ThreadWorker(Poller& poller, unsigned threads);
  ~ThreadWorker() override { stop(); }

  // `done` runs from the poller, and may be empty. What `work` throws is thrown there in its place.
  void submit(Task work, Task done) override;
  void finish() override;
  // Waits for the calls in progress, and drops everything else.
  void stop();

  // The poller runs its tasks. Another thread may keep it, and post, after the worker is gone.
  const std::shared_ptr<Inbox>& inbox() const { return inbox_; }

 private:
  struct Job {
    Task work;
    Task done;
  };

  void serve();
  void collect();

  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  MpscQueue<Job> jobs_;
  // Makes the threads one consumer of `jobs_`. The owner never takes it.
  std::mutex consumer_mutex_;
  // Posted once for each job, and once for each thread that is to end.
  sem_t wake_ups_{};
  std::atomic<bool> is_stopping_ = false;
  size_t unfinished_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace ipoib
