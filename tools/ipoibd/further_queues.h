// The threads of --queues beyond the daemon's own. Each runs a Link on an adapter of its own, and
// shares with the first only its Hatch. The daemon's thread makes every call here.
#pragma once

#include <deque>
#include <thread>

#include "datapath/os/event_fd.h"
#include "datapath/os/poller.h"
#include "netif/host/front.h"
#include "netif/host/tap/network_namespace.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

class QueueThread {
 public:
  QueueThread(Port hca, FrontQueue& host, LinkConfig config, const EventFd& first_queue);
  QueueThread(const QueueThread&) = delete;
  QueueThread& operator=(const QueueThread&) = delete;
  ~QueueThread();

  Hatch& hatch() { return hatch_; }
  pthread_t handle() { return thread_.native_handle(); }
  void set_poll_mode(PollMode mode);
  // Runs `look` on that thread, between two turns, and waits for it.
  void visit(const std::function<void(const Link&)>& look);
  // Throws what has ended the thread's work, if anything has.
  void check() const;

 private:
  enum class Source : uint64_t { kAdapter, kHost, kBell };

  LinkConfig seated(LinkConfig config);
  void run();
  void run_link();
  void receive_visitor();

  EventFd bell_;
  Hatch hatch_;
  Port hca_;
  FrontQueue& host_;
  Link link_;
  Poller poller_;

  std::atomic<PollMode> poll_mode_ = PollMode::kEvent;
  std::atomic<const std::function<void(const Link&)>*> visitor_ = nullptr;
  std::atomic<bool> must_end_ = false;
  // Written before `has_failed_` is set.
  std::string failure_;
  std::atomic<bool> has_failed_ = false;
  std::thread thread_;
};

class FurtherQueues {
 public:
  // Also pins each thread, the caller's included, if the options say so.
  FurtherQueues(const Options& options, const NetworkNamespace& place, const LinkConfig& config,
                Front& front);

  // The first queue's own.
  LinkConfig seated(LinkConfig config);
  const EventFd& bell() const { return bell_; }

  // Call it once a turn. Throws if a queue has failed.
  void follow(const Options& options);
  void visit_each(const std::function<void(const Link&)>& look);

 private:
  EventFd bell_;
  std::deque<QueueThread> threads_;
};

}  // namespace ipoib
