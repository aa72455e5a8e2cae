// An adapter on an InfiniBand port. roce_adapter.h adds what RoCE does differently.
#pragma once

#include "datapath/hca/verbs/queues.h"
#include "datapath/hca/verbs/verbs_event_source.h"

namespace ipoib::verbs {

class VerbsAdapter : public VerbsEventSource<Adapter> {
 public:
  VerbsAdapter(const PortDescription& port, const Options& options);

  AdapterLimits limits() const override { return limits_; }
  std::optional<PkeyEntry> find_pkey(Pkey partition) override;

  std::unique_ptr<MemoryRegion> register_memory(MutableBytes memory) override;
  std::unique_ptr<CompletionQueue> create_completion_queue(uint32_t depth) override;
  std::unique_ptr<ReceiveRing> create_srq(uint32_t depth) override;
  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairConfig& config) override;
  std::unique_ptr<AddressHandle> create_address_handle(const AddressVector& vector) override;

  unsigned take_completion_events() override { return std::exchange(completion_events_, 0); }
  Worker& worker() override { return worker_; }
  void advance(TimePoint /*now*/) override {}
  TimePoint prepare_to_sleep() override;

  // Before any CQ is made.
  void choose_completion_vector(size_t queue);

  // The management port posts tasks here, which make the calls below on the adapter's thread.
  const std::shared_ptr<Inbox>& inbox() const { return inbox_; }
  virtual void set_state(const PortState& state) { state_ = state; }
  // Prepares to make address handles for a port or a group. `done` may run at once, or never.
  virtual void resolve(const Gid& /*gid*/, const std::function<void(bool found)>& done) {
    done(true);
  }

 private:
  void handle(const ibv_async_event& event) override;
  void read_completion_events();

  const AdapterLimits limits_;
  int completion_vector_ = 0;
  // Apart from the worker's, so that running it calls no job's `done`.
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  unsigned completion_events_ = 0;
};

}  // namespace ipoib::verbs
