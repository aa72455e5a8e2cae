// An adapter that passes every call to another, so that a test can override a few.
#pragma once

#include "datapath/hca/adapter.h"

namespace ipoib::testing {

class ForwardingAdapter : public Adapter {
 public:
  explicit ForwardingAdapter(std::unique_ptr<Adapter> inner) : inner_(std::move(inner)) {}

  std::string name() const override { return inner_->name(); }
  AdapterLimits limits() const override { return inner_->limits(); }
  PortInfo query_port() override { return inner_->query_port(); }
  std::optional<PkeyEntry> find_pkey(Pkey partition) override {
    return inner_->find_pkey(partition);
  }

  std::unique_ptr<MemoryRegion> register_memory(MutableBytes memory) override {
    return inner_->register_memory(memory);
  }
  std::unique_ptr<CompletionQueue> create_completion_queue(uint32_t depth) override {
    return inner_->create_completion_queue(depth);
  }
  std::unique_ptr<ReceiveRing> create_srq(uint32_t depth) override {
    return inner_->create_srq(depth);
  }
  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairConfig& config) override {
    return inner_->create_queue_pair(config);
  }
  std::unique_ptr<AddressHandle> create_address_handle(const AddressVector& vector) override {
    return inner_->create_address_handle(vector);
  }

  void send_mad(const MadPacket& packet) override { inner_->send_mad(packet); }
  std::optional<MadPacket> receive_mad() override { return inner_->receive_mad(); }
  bool claim_connection_management() override { return inner_->claim_connection_management(); }
  void hold_group(const Gid& mgid) override { inner_->hold_group(mgid); }
  bool release_group(const Gid& mgid) override { return inner_->release_group(mgid); }
  std::optional<AdapterEvent> next_event() override { return inner_->next_event(); }

  void advance(TimePoint now) override { inner_->advance(now); }
  unsigned take_completion_events() override { return inner_->take_completion_events(); }
  TimePoint prepare_to_sleep() override { return inner_->prepare_to_sleep(); }
  int descriptor() const override { return inner_->descriptor(); }
  void clear_descriptor() override { inner_->clear_descriptor(); }

 private:
  std::unique_ptr<Adapter> inner_;
};

}  // namespace ipoib::testing
