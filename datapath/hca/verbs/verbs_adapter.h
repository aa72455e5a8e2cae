// What InfiniBand and RoCE ports have in common: queues, events, errands and the port's state.
//
// Asking an adapter about its port can block, so the state is a copy. The worker reads it anew at
// each port event, and only then is the event passed on.
#pragma once

#include <set>

#include "datapath/base/ring.h"
#include "datapath/hca/verbs/ports.h"
#include "datapath/hca/verbs/queues.h"
#include "datapath/hca/verbs/worker.h"

namespace ipoib::verbs {

struct PortState {
  PortInfo info{};
  // InfiniBand.
  std::vector<Pkey> pkeys{};
  // RoCE: where info.gid is in the table, and the Ethernet interface that it belongs to.
  uint8_t gid_index = 0;
  unsigned interface = 0;
};

class VerbsAdapter : public Adapter {
 public:
  std::string name() const override { return device_.name; }
  AdapterLimits limits() const override;
  PortInfo query_port() override { return state_.info; }

  std::unique_ptr<MemoryRegion> register_memory(MutableBytes memory) override;
  std::unique_ptr<CompletionQueue> create_completion_queue(uint32_t depth) override;
  std::unique_ptr<ReceiveRing> create_srq(uint32_t depth) override;

  void run_aside(const std::function<void()>& work, const std::function<void()>& done) override {
    worker_.run(work, done);
  }
  void finish_errands() override { worker_.finish(); }

  std::optional<MadPacket> receive_mad() override;
  void hold_group(const Gid& mgid) override;
  bool release_group(const Gid& mgid) override;
  bool is_held_by_others(const Gid& mgid) const;
  std::optional<AdapterEvent> next_event() override;

  void advance(TimePoint now) override;
  unsigned take_completion_events() override { return std::exchange(completion_events_, 0); }
  TimePoint prepare_to_sleep() override;
  int descriptor() const override { return poller_.descriptor(); }
  void clear_descriptor() override { poller_.dispatch(); }

 protected:
  // Past these, datagrams and events are lost.
  static constexpr size_t kMadQueueDepth = 512;
  static constexpr size_t kEventQueueDepth = 8192;

  // A derived class must stop the worker before its own members go.
  VerbsAdapter(const PortDescription& port, const Options& options);

  // Adds what depends on the link layer. It runs on the worker, so it reads only what is constant.
  virtual void complete(PortState& state, const ibv_port_attr& port, const Gid& previous) const = 0;
  virtual void adopt(PortState state) { state_ = std::move(state); }
  // Throws Shortage rather than leave anything out.
  PortState read_state(const Gid& previous) const;
  void deliver(const MadPacket& packet);

  const Options options_;
  const Device device_;
  Poller poller_;
  Worker worker_{poller_, 1};
  PortState state_;

 private:
  void take_completion_notices();
  void take_async_events();
  void watch_for_removal();
  void refresh_port(ibv_event_type cause);
  void raise(const AdapterEvent& event);

  FileDescriptor removal_notices_;
  Ring<MadPacket> mads_{kMadQueueDepth};
  Ring<AdapterEvent> events_{kEventQueueDepth};
  unsigned completion_events_ = 0;
  // Port events after which a shortage kept us from reading the port. One of each kind at most.
  std::set<ibv_event_type> postponed_events_;
  TimePoint retry_at_ = kAtOnce;
};

std::unique_ptr<Adapter> open_infiniband(const PortDescription& port, const Options& options);
std::unique_ptr<Adapter> open_roce(const PortDescription& port, const Options& options);

}  // namespace ipoib::verbs
