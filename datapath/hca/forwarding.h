// Classes that pass every call to another object, so that a decorator can override a few.
#pragma once

#include "datapath/hca/port.h"

namespace ipoib {

class ForwardingQueuePair : public QueuePair {
 public:
  explicit ForwardingQueuePair(std::unique_ptr<QueuePair> inner) : inner_(std::move(inner)) {}

  Qpn number() const override { return inner_->number(); }
  ibv_qp_state state() override { return inner_->state(); }
  int modify(const ibv_qp_attr& attributes, unsigned mask) override {
    return inner_->modify(attributes, mask);
  }
  int post_send(ibv_send_wr* first, ibv_send_wr** refused) override {
    return inner_->post_send(first, refused);
  }
  int post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) override {
    return inner_->post_receive(first, refused);
  }
  int attach(const Gid& mgid, Lid mlid) override { return inner_->attach(mgid, mlid); }
  int detach(const Gid& mgid, Lid mlid) override { return inner_->detach(mgid, mlid); }

 private:
  std::unique_ptr<QueuePair> inner_;
};

// The calls that Adapter and ManagementPort have in common.
template <typename Seam>
class Forwarding : public Seam {
 public:
  explicit Forwarding(std::unique_ptr<Seam> inner) : inner_(std::move(inner)) {}

  std::string name() const override { return inner_->name(); }
  std::optional<PkeyEntry> find_pkey(Pkey partition) override {
    return inner_->find_pkey(partition);
  }

  void advance(TimePoint now) override { inner_->advance(now); }
  std::optional<AdapterEvent> next_event() override { return inner_->next_event(); }
  TimePoint prepare_to_sleep() override { return inner_->prepare_to_sleep(); }
  int descriptor() const override { return inner_->descriptor(); }
  void clear_descriptor() override { inner_->clear_descriptor(); }

 protected:
  std::unique_ptr<Seam> inner_;
};

class ForwardingAdapter : public Forwarding<Adapter> {
 public:
  using Forwarding::Forwarding;

  AdapterLimits limits() const override { return inner_->limits(); }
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
  void normalize_rx(std::span<RxCompletion> batch) override { inner_->normalize_rx(batch); }
  unsigned take_completion_events() override { return inner_->take_completion_events(); }
  Worker& worker() override { return inner_->worker(); }
};

class ForwardingManagementPort : public Forwarding<ManagementPort> {
 public:
  using Forwarding::Forwarding;

  PortInfo query_port() override { return inner_->query_port(); }
  void send_mad(const MadPacket& packet) override { inner_->send_mad(packet); }
  std::optional<MadPacket> receive_mad() override { return inner_->receive_mad(); }
  bool claim_connection_management() override { return inner_->claim_connection_management(); }
  std::string why_claim_failed() const override { return inner_->why_claim_failed(); }
  KernelCm* kernel_cm() override { return inner_->kernel_cm(); }
  void hold_group(const Gid& mgid) override { inner_->hold_group(mgid); }
  bool release_group(const Gid& mgid) override { return inner_->release_group(mgid); }
  bool take_rejoin_due() override { return inner_->take_rejoin_due(); }
};

}  // namespace ipoib
