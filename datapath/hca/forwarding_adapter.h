// An adapter that passes every call to another, so that a wrapper can override a few.
#pragma once

#include "datapath/hca/adapter.h"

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

  void sift(std::span<ReceivedDatagram> datagrams) override { inner_->sift(datagrams); }
  void witness(std::span<const ibv_wc> completions,
               std::span<const MutableBytes> buffers) override {
    inner_->witness(completions, buffers);
  }
  void run_aside(const std::function<void()>& work, const std::function<void()>& done) override {
    inner_->run_aside(work, done);
  }
  void finish_errands() override { inner_->finish_errands(); }

  void send_mad(const MadPacket& packet) override { inner_->send_mad(packet); }
  std::optional<MadPacket> receive_mad() override { return inner_->receive_mad(); }
  bool claim_connection_management() override { return inner_->claim_connection_management(); }
  std::string why_claim_failed() const override { return inner_->why_claim_failed(); }
  KernelCm* kernel_cm() override { return inner_->kernel_cm(); }
  void hold_group(const Gid& mgid) override { inner_->hold_group(mgid); }
  bool release_group(const Gid& mgid) override { return inner_->release_group(mgid); }
  bool take_membership_doubt() override { return inner_->take_membership_doubt(); }
  std::optional<AdapterEvent> next_event() override { return inner_->next_event(); }

  void advance(TimePoint now) override { inner_->advance(now); }
  unsigned take_completion_events() override { return inner_->take_completion_events(); }
  TimePoint prepare_to_sleep() override { return inner_->prepare_to_sleep(); }
  int descriptor() const override { return inner_->descriptor(); }
  void clear_descriptor() override { inner_->clear_descriptor(); }

 private:
  std::unique_ptr<Adapter> inner_;
};

}  // namespace ipoib
