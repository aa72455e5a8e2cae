#include "datapath/hca/verbs/kernel_memberships.h"

#include <infiniband/ib.h>

#include <cerrno>

namespace ipoib::verbs {
namespace {

sockaddr_ib address_of(const Gid& mgid) {
  sockaddr_ib address{};
  address.sib_family = AF_IB;
  store_bytes(address.sib_addr.sib_raw, 0, mgid.bytes);
  return address;
}

// For a link-local address the kernel goes by the index alone (rdma_translate_ip), so the interface
// needs no address.
bool bind_to(rdma_cm_id& id, int interface) {
  sockaddr_in6 address{};
  address.sin6_family = AF_INET6;
  store_bytes(address.sin6_addr.s6_addr, 0, Gid::of_port(Guid{1}).bytes);
  address.sin6_scope_id = static_cast<uint32_t>(interface);
  return checked("rdma_bind_addr", rdma_bind_addr(&id, reinterpret_cast<sockaddr*>(&address))) == 0;
}

// The kernel says EADDRNOTAVAIL while it is not in the broadcast group, which is no failure.
bool succeeds(const char* call, int result) {
  return result == 0 || (errno != EADDRNOTAVAIL && checked(call, result) == 0);
}

// The broadcast group's, or zero.
uint32_t qkey_of(rdma_cm_id& id) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  int mask = 0;
  return succeeds("rdma_init_qp_attr", rdma_init_qp_attr(&id, &attributes, &mask)) ? attributes.qkey
                                                                                   : 0;
}

}  // namespace

void KernelMemberships::join(const Gid& mgid, const Terms& terms, int interface) {
  if (!channel_) {
    channel_ = CmChannel::open(poller_, worker_,
                               [this](const rdma_cm_event& event) { return handle(event); });
  }
  if (channel_) worker_.submit([=, this] { start(mgid, terms, interface); }, {});
}

void KernelMemberships::leave(const Gid& mgid) {
  if (channel_) worker_.submit([this, mgid] { end(mgid); }, {});
}

void KernelMemberships::start(const Gid& mgid, const Terms& terms, int interface) {
  const auto known = memberships_.find(mgid);
  if (known != memberships_.end() && known->second.terms == terms) {
    if (known->second.is_joined) report(mgid, true);
    return;
  }
  end(mgid);
  if (!prepare_id(terms.qkey, interface)) return;

  sockaddr_ib address = address_of(mgid);
  rdma_cm_join_mc_attr_ex request{
      .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
      .join_flags =
          terms.is_send_only ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER,
      .addr = reinterpret_cast<sockaddr*>(&address)};
  const auto entry = memberships_.emplace(mgid, Membership{terms}).first;
  if (!succeeds("rdma_join_multicast", rdma_join_multicast_ex(id_.get(), &request, &*entry)))
    memberships_.erase(entry);
}

// A join by an ID that has no Q_Key yet can draw a kernel warning (cma_ib_mc_handler).
bool KernelMemberships::prepare_id(uint32_t qkey, int interface) {
  // A new subnet manager may have changed it. Its coming has ended every membership.
  if (id_qkey_ != 0 && id_qkey_ != qkey && memberships_.empty()) end_all();
  if (!id_) {
    CmId id = channel_->make_id(RDMA_PS_IPOIB, nullptr);
    if (!id || !bind_to(*id, interface)) return false;
    id_ = std::move(id);
  }
  if (id_qkey_ == 0) id_qkey_ = qkey_of(*id_);
  return id_qkey_ != 0 && id_qkey_ == qkey;
}

void KernelMemberships::end(const Gid& mgid) {
  // Its events point to the entry, until the call has discarded them.
  const auto entry = memberships_.extract(mgid);
  if (!entry) return;
  sockaddr_ib address = address_of(entry.key());
  checked("rdma_leave_multicast",
          rdma_leave_multicast(id_.get(), reinterpret_cast<sockaddr*>(&address)));
  if (entry.mapped().is_joined) report(entry.key(), false);
}

void KernelMemberships::end_all() {
  while (!memberships_.empty()) end(memberships_.begin()->first);
  id_.reset();
  id_qkey_ = 0;
}

Task KernelMemberships::handle(const rdma_cm_event& event) {
  if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL) return [this] { end_all(); };
  if (event.event != RDMA_CM_EVENT_MULTICAST_JOIN && event.event != RDMA_CM_EVENT_MULTICAST_ERROR)
    return {};
  const Gid mgid = static_cast<const Memberships::value_type*>(event.param.ud.private_data)->first;
  if (event.event == RDMA_CM_EVENT_MULTICAST_ERROR) {
    // The kernel also gives up all its groups at a port event.
    if (event.status != -ENETRESET) count_failure("the kernel's join", -event.status);
    return [this, mgid] { end(mgid); };
  }
  memberships_.at(mgid).is_joined = true;
  report(mgid, true);
  return {};
}

void KernelMemberships::report(const Gid& mgid, bool is_joined) {
  worker_.inbox()->post([this, mgid, is_joined] { report_(mgid, is_joined); });
}

}  // namespace ipoib::verbs
