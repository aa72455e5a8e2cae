// A running link: the engine between a port and a front, with a control thread and a thread for
// each queue. A program's own thread holds it, and reaches the engine only through calls that run
// on those threads, between two turns.
#pragma once

#include "datapath/hca/port.h"
#include "datapath/pinned_memory.h"
#include "netif/link.h"
#include "netif/runtime/loops.h"
#include "netif/runtime/shared_loop.h"

namespace ipoib {

class Driver {
 public:
  // `port` has an adapter for each of the front's queues.
  Driver(Port port, Front& front, const LinkConfig& config);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver();

  // Before it starts: lets a DPDK program's own threads take that queue's turns.
  SharedLoop& share_queue(unsigned index);
  // `cpus` has one for each queue, or none. The queues touch neither side until control starts.
  void start_queues(std::span<const unsigned> cpus = {});
  void start_control() { control_runner_.start(control_, "ipoib control"); }
  void set_poll_mode(PollMode mode);

  // Signalled when status() has changed.
  const EventFd& news() const { return news_; }
  LinkStatus status() {
    return control_runner_.call([this] { return control_.status(); });
  }
  // Makes the link see all that the user has done to the interface so far.
  void catch_up();
  // The same for each queue's device. It returns once every queue has answered.
  void catch_up_queues();
  // Stops the link, and makes the exception that is being handled its status's `loss`.
  void lose();

  // The engine waits while `function` runs, so it should copy what it needs and no more.
  template <typename Function>
  auto with_interface(Function function) {
    return control_runner_.call([&] { return function(link_.interface()); });
  }
  template <typename Function>
  auto with_queue(unsigned index, Function function) {
    return queue_runners_[index].call(
        [&] { return function(link_.queues()[index], *host_queues_[index]); });
  }
  unsigned queue_count() const { return static_cast<unsigned>(queue_runners_.size()); }
  const PinnedMemory& pinned() const { return pinned_; }
  // The Interface's and every queue's.
  Counters counters();

 private:
  std::vector<QueueParts> queue_parts();

  Port port_;
  Front& front_;
  std::vector<FrontQueue*> host_queues_;
  EventFd news_;
  Runner control_runner_;
  std::deque<Runner> queue_runners_;
  Link link_;
  PinnedMemory pinned_;
  ControlLoop control_;
  std::deque<QueueLoop> queue_loops_;
  std::map<unsigned, SharedLoop> shared_loops_;
};

}  // namespace ipoib
