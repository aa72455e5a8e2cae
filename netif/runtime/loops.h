// The two kinds of thread: each joins a part of the engine to its descriptors.
#pragma once

#include "datapath/base/log.h"
#include "netif/host/front.h"
#include "netif/queue.h"
#include "netif/runtime/runner.h"
#include "netif/runtime/shortage_retry.h"

namespace ipoib {

// What a program follows. It is told when any of it changes.
struct LinkStatus {
  bool has_carrier = false;
  bool has_finished = false;
  InterfacePlace place{};
  int master = 0;
  bool is_bonded = false;
  size_t mtu = 0;
  bool has_automatic_mtu = false;
  Lid lid{};
  Gid gid{};
  Pkey pkey{};
  Pkey first_pkey{};
  // Times that the host side has been short of descriptors or memory.
  uint64_t shortages = 0;
  // Why the link is stopping, if nobody asked it to.
  std::exception_ptr loss{};
  // If so, the cause lies with the adapter or with us, and the interface itself is sound.
  bool has_failed = false;

  bool operator==(const LinkStatus&) const = default;
};

class ControlLoop final : public Loop {
 public:
  // `news` is signalled at each change of status().
  ControlLoop(Interface& interface, ManagementPort& management, Front& front, const EventFd& news)
      : interface_(interface), management_(management), front_(front), news_(news) {}

  void start(Poller& poller) override;
  bool poll(TimePoint now) override;
  TimePoint prepare_to_sleep(TimePoint now) override;
  void fail() override;

  void follow_front(TimePoint now);
  // Leaves the fabric in good order.
  void lose(const std::exception_ptr& cause, bool is_failure = false);
  const LinkStatus& status();

 private:
  Interface& interface_;
  ManagementPort& management_;
  Front& front_;
  const EventFd& news_;

  LinkStatus status_;
  std::exception_ptr loss_;
  bool has_failed_ = false;
  bool has_stopped_ = false;
  uint64_t shortages_ = 0;
  ShortageRetry retry_;
};

class QueueLoop final : public Loop {
 public:
  // Past this many lines that the control thread has yet to write, further ones are left out.
  static constexpr size_t kMaxLogBacklog = 256;

  QueueLoop(Queue& queue, Adapter& adapter, FrontQueue& host, Runner& control_runner,
            ControlLoop& control);

  void start(Poller& poller) override;
  bool poll(TimePoint now) override {
    host_.update(now);
    return queue_.poll(now);
  }
  TimePoint prepare_to_sleep(TimePoint now) override {
    const TimePoint deadline = queue_.prepare_to_sleep(now);
    return std::min(deadline, host_.prepare_to_sleep(now));
  }
  void fail() override;

 private:
  Queue& queue_;
  Adapter& adapter_;
  FrontQueue& host_;
  Runner& control_runner_;
  ControlLoop& control_;
  // The program's own sink may take a lock.
  log::Sink log_sink_;
};

}  // namespace ipoib
