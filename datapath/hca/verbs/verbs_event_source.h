// What a verbs adapter and a verbs management port each have: a device context, a worker thread, a
// copy of the port's state, and one descriptor for all that they wait for.
#pragma once

#include <cerrno>

#include "datapath/base/ring.h"
#include "datapath/hca/verbs/device.h"
#include "datapath/hca/verbs/port_state.h"
#include "datapath/hca/verbs/ports.h"
#include "datapath/os/thread_worker.h"

namespace ipoib::verbs {

// The most that one wake-up takes from a descriptor.
inline constexpr unsigned kEventBudget = 64;

// A derived class must stop the worker before the members that its jobs use are destroyed.
template <typename Seam>
class VerbsEventSource : public Seam {
 public:
  std::string name() const override { return device_.name; }

  std::optional<AdapterEvent> next_event() override { return events_.take(); }
  TimePoint prepare_to_sleep() override { return events_.empty() ? kNever : kAtOnce; }
  int descriptor() const override { return poller_.descriptor(); }
  void clear_descriptor() override { poller_.dispatch(); }

  void raise(const AdapterEvent& event) {
    if (!events_.full()) events_.push(event);
  }

 protected:
  VerbsEventSource(const PortDescription& port, Options options)
      : options_(std::move(options)), device_(port.device, port.number, options_.pinned_bytes) {
    poller_.watch(device_.context->async_fd, EPOLLIN, [this](uint32_t) { read_async_events(); });
  }

  virtual void handle(const ibv_async_event& event) = 0;

  const Options options_;
  const Device device_;
  Poller poller_;
  ThreadWorker worker_{poller_, 1};
  PortState state_;

 private:
  // Past this, events are lost.
  static constexpr size_t kEventQueueDepth = 8192;

  void read_async_events() {
    ibv_async_event event{};
    for (unsigned count = 0; count < kEventBudget; ++count) {
      if (ibv_get_async_event(device_.context.get(), &event) != 0) {
        if (errno != EAGAIN) count_failure("ibv_get_async_event", errno);
        return;
      }
      handle(event);
      ibv_ack_async_event(&event);
    }
  }

  Ring<AdapterEvent> events_{kEventQueueDepth};
};

}  // namespace ipoib::verbs
