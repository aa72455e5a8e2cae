// The seam's objects as thin owners of libibverbs' own.
#pragma once

#include <atomic>
#include <set>

#include "datapath/hca/verbs/device.h"

namespace ipoib::verbs {

std::unique_ptr<MemoryRegion> make_region(const Device& device, MutableBytes memory);
std::unique_ptr<CompletionQueue> make_completion_queue(const Device& device, uint32_t depth,
                                                       int vector);
std::unique_ptr<ReceiveRing> make_srq(const Device& device, uint32_t depth);

using OwnedAddressHandle = Owned<ibv_ah, ibv_destroy_ah>;

class VerbsQueuePair : public QueuePair {
 public:
  VerbsQueuePair(const Device& device, const QueuePairConfig& config);
  ~VerbsQueuePair() override;

  Qpn number() const override { return Qpn{qp_->qp_num}; }
  ibv_qp_state state() override;
  int modify(const ibv_qp_attr& attributes, unsigned mask) override;
  int post_send(ibv_send_wr* first, ibv_send_wr** refused) override;
  int post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) override;
  int attach(const Gid& mgid, Lid mlid) override;
  int detach(const Gid& mgid, Lid mlid) override;

  // Tries it, for a UD queue pair.
  bool adapter_has_multicast(const Gid& group);

 private:
  Owned<ibv_qp, ibv_destroy_qp> qp_;
  uint32_t inline_size_ = 0;
  // A job may change it.
  std::atomic<uint32_t> qkey_ = 0;
  // A queue pair cannot be destroyed while it has any.
  std::set<std::pair<Gid, Lid>> attachments_;
};

}  // namespace ipoib::verbs
