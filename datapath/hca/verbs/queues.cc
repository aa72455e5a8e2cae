#include "datapath/hca/verbs/queues.h"

#include <fmt/format.h>

#include <cerrno>

namespace ipoib::verbs {
namespace {

// Enough for a TCP acknowledgement or a small ping. More would enlarge every slot of the ring. No
// query tells how much an adapter can inline, so we ask for each in turn. irdma takes 101.
constexpr std::array<uint32_t, 3> kInlineSizes = {128, 96, 0};

ibv_gid to_verbs(const Gid& gid) {
  ibv_gid converted{};
  store_bytes(converted.raw, 0, gid.bytes);
  return converted;
}

class VerbsRegion final : public MemoryRegion {
 public:
  VerbsRegion(const Device& device, MutableBytes memory)
      : region_(ibv_reg_mr(device.domain.get(), memory.data(), memory.size(),
                           unsigned{IBV_ACCESS_LOCAL_WRITE})) {
    if (!region_) device.fail(fmt::format("register {} KiB of buffers", memory.size() / 1024));
  }

  uint32_t lkey() const override { return region_->lkey; }

 private:
  Owned<ibv_mr, ibv_dereg_mr> region_;
};

class VerbsCompletionQueue final : public CompletionQueue {
 public:
  VerbsCompletionQueue(const Device& device, uint32_t depth, int vector)
      : cq_(ibv_create_cq(device.context.get(), static_cast<int>(depth), nullptr,
                          device.channel.get(), vector)) {
    if (!cq_) device.fail("create a completion queue");
  }

  int poll(std::span<ibv_wc> completions) override {
    const int count = ibv_poll_cq(get(), static_cast<int>(completions.size()), completions.data());
    if (count < 0) count_failure("ibv_poll_cq", EIO);
    return count;
  }
  void arm() override { checked("ibv_req_notify_cq", ibv_req_notify_cq(get(), 0)); }
  ibv_cq* get() const { return cq_.get(); }

 private:
  Owned<ibv_cq, ibv_destroy_cq> cq_;
};

class VerbsSrq final : public ReceiveRing {
 public:
  VerbsSrq(const Device& device, uint32_t depth) {
    ibv_srq_init_attr attributes{nullptr, {.max_wr = depth, .max_sge = 1, .srq_limit = 0}};
    srq_.reset(ibv_create_srq(device.domain.get(), &attributes));
    if (!srq_) device.fail("create a shared receive queue");
  }

  int post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) override {
    // mlx4 gives -1 for a full ring, and sets no errno.
    const int result = ibv_post_srq_recv(get(), first, refused);
    return checked("ibv_post_srq_recv", result == -1 ? ENOMEM : result);
  }
  ibv_srq* get() const { return srq_.get(); }

 private:
  Owned<ibv_srq, ibv_destroy_srq> srq_;
};

}  // namespace

std::unique_ptr<MemoryRegion> make_region(const Device& device, MutableBytes memory) {
  return std::make_unique<VerbsRegion>(device, memory);
}

std::unique_ptr<CompletionQueue> make_completion_queue(const Device& device, uint32_t depth,
                                                       int vector) {
  return std::make_unique<VerbsCompletionQueue>(device, depth, vector);
}

std::unique_ptr<ReceiveRing> make_srq(const Device& device, uint32_t depth) {
  return std::make_unique<VerbsSrq>(device, depth);
}

VerbsQueuePair::VerbsQueuePair(const Device& device, const QueuePairConfig& config) {
  for (const uint32_t inline_size : kInlineSizes) {
    ibv_qp_init_attr attributes{};
    attributes.qp_type = config.type;
    attributes.send_cq = dynamic_cast<VerbsCompletionQueue&>(*config.send_cq).get();
    attributes.recv_cq = dynamic_cast<VerbsCompletionQueue&>(*config.receive_cq).get();
    attributes.cap = {config.send_depth, 0, kSendSges, 0, inline_size};
    if (config.srq != nullptr) {
      attributes.srq = dynamic_cast<VerbsSrq&>(*config.srq).get();
    } else {
      attributes.cap.max_recv_wr = config.receive_depth;
      attributes.cap.max_recv_sge = 1;
    }
    qp_.reset(ibv_create_qp(device.domain.get(), &attributes));
    inline_size_ = std::min(inline_size, attributes.cap.max_inline_data);
    if (qp_) return;
    if (inline_size != 0 && errno != EINVAL) count_failure("ibv_create_qp", errno);
  }
  device.fail("create a queue pair");
}

VerbsQueuePair::~VerbsQueuePair() {
  while (!attachments_.empty()) {
    const auto [mgid, mlid] = *attachments_.begin();
    VerbsQueuePair::detach(mgid, mlid);
  }
}

ibv_qp_state VerbsQueuePair::state() {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  const int error =
      checked("ibv_query_qp", ibv_query_qp(qp_.get(), &attributes, IBV_QP_STATE, &unused));
  return error == 0 ? attributes.qp_state : IBV_QPS_UNKNOWN;
}

int VerbsQueuePair::modify(const ibv_qp_attr& attributes, unsigned mask) {
  ibv_qp_attr copy = attributes;
  const int error =
      checked("ibv_modify_qp", ibv_modify_qp(qp_.get(), &copy, static_cast<int>(mask)));
  if (error == 0 && (mask & IBV_QP_QKEY) != 0) qkey_ = attributes.qkey;
  return error;
}

int VerbsQueuePair::post_send(ibv_send_wr* first, ibv_send_wr** refused) {
  for (ibv_send_wr* request = first; request != nullptr; request = request->next) {
    size_t size = 0;
    for (int index = 0; index < request->num_sge; ++index) size += request->sg_list[index].length;
    if (size <= inline_size_) request->send_flags |= IBV_SEND_INLINE;
    // Hardware does this by itself, and Soft-RoCE does not.
    if (qp_->qp_type == IBV_QPT_UD && (request->wr.ud.remote_qkey & kControlledQkey) != 0) {
      request->wr.ud.remote_qkey = qkey_;
    }
  }
  return checked("ibv_post_send", ibv_post_send(qp_.get(), first, refused));
}

int VerbsQueuePair::post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) {
  return checked("ibv_post_recv", ibv_post_recv(qp_.get(), first, refused));
}

int VerbsQueuePair::attach(const Gid& mgid, Lid mlid) {
  const ibv_gid gid = to_verbs(mgid);
  const int error = checked("ibv_attach_mcast", ibv_attach_mcast(qp_.get(), &gid, raw(mlid)));
  if (error == 0) attachments_.emplace(mgid, mlid);
  return error;
}

bool VerbsQueuePair::adapter_has_multicast(const Gid& group) {
  const ibv_gid gid = to_verbs(group);
  const int error = ibv_attach_mcast(qp_.get(), &gid, 0);
  if (error == EOPNOTSUPP) return false;
  if (checked("ibv_attach_mcast", error) == 0) attachments_.emplace(group, Lid{});
  return true;
}

int VerbsQueuePair::detach(const Gid& mgid, Lid mlid) {
  const ibv_gid gid = to_verbs(mgid);
  if (attachments_.erase({mgid, mlid}) == 0) return EINVAL;
  return checked("ibv_detach_mcast", ibv_detach_mcast(qp_.get(), &gid, raw(mlid)));
}

}  // namespace ipoib::verbs
