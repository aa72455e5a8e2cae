// What the management ports of InfiniBand and RoCE have in common.
//
// Only the management port reads the port's state, so that it and all adapters agree. Its worker
// does so at each port event, and only then is the event raised, here and on each adapter.
#pragma once

#include <set>

#include "datapath/hca/verbs/verbs_adapter.h"

namespace ipoib::verbs {

class VerbsManagementPort : public VerbsEventSource<ManagementPort> {
 public:
  // Call it before any thread uses the port.
  std::unique_ptr<Adapter> open_adapter(const PortDescription& port);

  PortInfo query_port() override { return state_.info; }
  std::optional<PkeyEntry> find_pkey(Pkey partition) override {
    return state_.find_pkey(partition);
  }
  std::optional<MadPacket> receive_mad() override { return mads_.take(); }
  void hold_group(const Gid& mgid) override;
  bool release_group(const Gid& mgid) override;

  void advance(TimePoint now) override;
  TimePoint prepare_to_sleep() override;

 protected:
  VerbsManagementPort(const PortDescription& port, const Options& options);

  virtual std::unique_ptr<VerbsAdapter> make_adapter(const PortDescription& port) = 0;
  // Adds what depends on the link layer. It runs on the worker, so it reads only what is constant.
  virtual void complete(PortState& state, const ibv_port_attr& port, const Gid& previous) const = 0;
  virtual void set_state(PortState state) { state_ = std::move(state); }
  // Throws Shortage rather than leave anything out.
  PortState read_state(const Gid& previous) const;

  void deliver(const MadPacket& packet);
  bool is_held_by_others(const Gid& mgid) const;

  size_t adapter_count() const { return adapters_.size(); }
  // Runs the task on each adapter's own thread. False, and none runs it, if one is far behind.
  bool post_to_adapters(const std::function<void(VerbsAdapter&)>& task) const;

 private:
  // Past this, datagrams are lost.
  static constexpr size_t kMadQueueDepth = 512;

  void handle(const ibv_async_event& event) override;
  void refresh_port(ibv_event_type cause);
  void watch_for_removal();

  // Only a task in its inbox may use an adapter, since it may have been destroyed.
  std::vector<std::pair<VerbsAdapter*, std::shared_ptr<Inbox>>> adapters_;
  FileDescriptor removal_notices_;
  Ring<MadPacket> mads_{kMadQueueDepth};
  // Port events that a shortage or a full inbox has delayed. One of each kind at most.
  std::set<ibv_event_type> postponed_events_;
  TimePoint retry_at_ = kAtOnce;
};

std::unique_ptr<VerbsManagementPort> open_infiniband(const PortDescription& port,
                                                     const Options& options);
std::unique_ptr<VerbsManagementPort> open_roce(const PortDescription& port, const Options& options);

}  // namespace ipoib::verbs
