// Making, changing and destroying regions, CQs, SRQs and queue pairs.
#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "tests/rigs/profiles/addresses.h"
#include "tests/rigs/profiles/family.h"
#include "tests/rigs/profiles/interpose.h"
#include "tests/rigs/profiles/journal.h"
#include "tests/rigs/profiles/mlx5_memory.h"

#undef ibv_reg_mr

using namespace ipoib::profile;

namespace {

// A deeper CQ is accepted, and is only this deep.
constexpr int kRxeLargestCq = 32767;

std::mutex mutex;
// Those that went back to RESET in a family where that is final.
std::set<const ibv_qp*> spent;

int modify(ibv_qp& qp, ibv_qp_attr attributes, int mask) {
  const Family& family = family_of(*qp.context);
  if ((mask & IBV_QP_AV) != 0) {
    if (const int error = admit_address(*qp.context, attributes.ah_attr)) return error;
  }
  if ((mask & IBV_QP_PATH_MTU) != 0) {
    note("connection mtu=%d", attributes.path_mtu);
    // The rig has no longer packets.
    if (std::cmp_less_equal(+attributes.path_mtu, family.path_mtu))
      attributes.path_mtu = std::min(attributes.path_mtu, IBV_MTU_4096);
  }
  if ((mask & IBV_QP_STATE) != 0 && family.reset_is_final) {
    const std::scoped_lock lock(mutex);
    if (attributes.qp_state == IBV_QPS_INIT && spent.contains(&qp)) return EINVAL;
    if (attributes.qp_state == IBV_QPS_RESET && qp.state != IBV_QPS_RESET) spent.insert(&qp);
  }
  return REAL(ibv_modify_qp)(&qp, &attributes, mask);
}

ibv_qp* create(ibv_pd& pd, ibv_qp_init_attr& attributes) {
  const Family& family = family_of(*pd.context);
  const ibv_qp_cap asked = attributes.cap;
  if (std::cmp_greater(std::max(asked.max_send_wr, asked.max_recv_wr), family.max_qp_wr))
    return refuse(EINVAL);
  ibv_qp* qp = REAL(ibv_create_qp)(&pd, &attributes);
  if (qp == nullptr) return nullptr;
  attributes.cap.max_inline_data = std::min(attributes.cap.max_inline_data, family.max_inline);
  note("qp inline=%u", std::min(asked.max_inline_data, attributes.cap.max_inline_data));
  pin(*qp, asked);
  return qp;
}

}  // namespace

INTERPOSED ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                                    unsigned access) {
  ibv_mr* region = attempt_to_make(
      "ibv_reg_mr", [&] { return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access); });
  if (region != nullptr) pin(*region);
  return region;
}

INTERPOSED ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access);
}

INTERPOSED int ibv_dereg_mr(ibv_mr* mr) {
  unpin(mr);
  return attempt("ibv_dereg_mr", [&] { return REAL(ibv_dereg_mr)(mr); });
}

INTERPOSED ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context,
                                 ibv_comp_channel* channel, int comp_vector) {
  ibv_cq* cq = attempt_to_make("ibv_create_cq", [&]() -> ibv_cq* {
    note("cq vector=%d", comp_vector);
    const Family& family = family_of(*context);
    if (cqe > family.max_cqe || comp_vector < 0 || comp_vector >= family.completion_vectors)
      return refuse(EINVAL);
    return REAL(ibv_create_cq)(context, std::min(cqe, kRxeLargestCq), cq_context, channel, 0);
  });
  if (cq != nullptr) pin(*cq, cqe);
  return cq;
}

INTERPOSED int ibv_destroy_cq(ibv_cq* cq) {
  unpin(cq);
  return attempt("ibv_destroy_cq", [&] { return REAL(ibv_destroy_cq)(cq); });
}

INTERPOSED ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  const ibv_srq_attr asked = srq_init_attr->attr;
  ibv_srq* srq = attempt_to_make("ibv_create_srq", [&]() -> ibv_srq* {
    const int most = family_of(*pd->context).max_srq_wr;
    if (most == 0) return refuse(EOPNOTSUPP);
    if (std::cmp_greater(asked.max_wr, most)) return refuse(EINVAL);
    return REAL(ibv_create_srq)(pd, srq_init_attr);
  });
  if (srq != nullptr) pin(*srq, asked);
  return srq;
}

INTERPOSED int ibv_destroy_srq(ibv_srq* srq) {
  unpin(srq);
  return attempt("ibv_destroy_srq", [&] { return REAL(ibv_destroy_srq)(srq); });
}

INTERPOSED ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  // Not noted as a failure, since asking is the only way to learn this limit.
  const Family& family = family_of(*pd->context);
  if (qp_init_attr->cap.max_inline_data > family.max_inline && !family.ignores_inline)
    return refuse(EINVAL);
  return attempt_to_make("ibv_create_qp", [&] { return create(*pd, *qp_init_attr); });
}

INTERPOSED int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return attempt("ibv_modify_qp", [&] { return modify(*qp, *attr, attr_mask); });
}

INTERPOSED int ibv_destroy_qp(ibv_qp* qp) {
  unpin(qp);
  {
    const std::scoped_lock lock(mutex);
    spent.erase(qp);
  }
  return attempt("ibv_destroy_qp", [&] { return REAL(ibv_destroy_qp)(qp); });
}
