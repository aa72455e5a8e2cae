// The management port on an InfiniBand fabric. The kernel's IPoIB may share the port.
#include <fmt/format.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_types.h>

#include "datapath/base/log.h"
#include "datapath/hca/verbs/kernel_cm.h"
#include "datapath/hca/verbs/kernel_watch.h"
#include "datapath/hca/verbs/port_query.h"
#include "datapath/hca/verbs/umad_port.h"
#include "datapath/hca/verbs/verbs_management.h"
#include "datapath/wire/sa_messages.h"

namespace ipoib::verbs {
namespace {

class InfinibandManagementPort final : public VerbsManagementPort {
 public:
  InfinibandManagementPort(const PortDescription& port, const Options& options)
      : VerbsManagementPort(port, options),
        umad_(port.device, port.number),
        kernel_(poller_, worker_, port.guid) {
    state_ = read_state({});
    poller_.watch(umad_.descriptor(), EPOLLIN, [this](uint32_t) {
      if (const auto packet = umad_.receive()) handle_mad(*packet);
    });
  }
  ~InfinibandManagementPort() override { worker_.stop(); }

  void send_mad(const MadPacket& packet) override {
    const auto request = SaMessage::parse(packet.bytes());
    if (!request) return umad_.send(packet);
    // The SA is in the default partition, which need not be at index 0.
    MadPacket addressed = packet;
    addressed.pkey_index = find_pkey(kDefaultPkey).value_or(PkeyEntry{}).index;
    if (const auto* member = std::get_if<MemberRecord>(&request->record)) {
      if (request->method == UMAD_SA_METHOD_DELETE) return leave_if_unused(addressed, *request);
      if (request->method == UMAD_METHOD_SET) kernel_.note_request(*member);
    }
    umad_.send(addressed);
  }

  bool claim_connection_management() override {
    if (!options_.own_cm || umad_.claim_cm()) return options_.own_cm;
    log::warning("--own-cm has no effect, since ib_cm or another ipoibd on this port has QP1");
    return false;
  }

  std::string why_claim_failed() const override {
    return fmt::format(
        "{}{}",
        options_.own_cm
            ? "The kernel or another ipoibd on this port has QP1; for --own-cm, unload ib_cm or "
              "stop that daemon first"
            : "QP1 is left to the kernel or to another ipoibd, since --own-cm was not given",
        kernel_cm_ ? "" : ". For RC out, run 'modprobe rdma_ucm' before the daemon starts");
  }

  KernelCm* kernel_cm() override {
    if (!kernel_cm_) kernel_cm_ = open_kernel_cm(poller_, worker_, state_.info.requires_grh);
    return kernel_cm_.get();
  }

  bool release_group(const Gid& mgid) override {
    kernel_.forget(mgid);
    return VerbsManagementPort::release_group(mgid);
  }
  bool take_rejoin_due() override { return kernel_.take_rejoin_due(); }
  void advance(TimePoint now) override {
    VerbsManagementPort::advance(now);
    kernel_.advance(now);
  }
  TimePoint prepare_to_sleep() override {
    return std::min(VerbsManagementPort::prepare_to_sleep(), kernel_.deadline());
  }

 private:
  std::unique_ptr<VerbsAdapter> make_adapter(const PortDescription& port) override {
    return std::make_unique<VerbsAdapter>(port, options_);
  }

  void complete(PortState& state, const ibv_port_attr& port, const Gid& previous) const override {
    ibv_context* context = device_.context.get();
    for (int index = 0; index < port.pkey_tbl_len; ++index) {
      __be16 pkey = 0;
      query_succeeds([&] { return ibv_query_pkey(context, device_.port, index, &pkey); },
                     "ibv_query_pkey");
      state.pkeys.push_back(Pkey{be16toh(pkey)});
    }
    ibv_gid gid{};
    PortInfo& info = state.info;
    const bool has_gid = query_succeeds(
        [&] { return ibv_query_gid(context, device_.port, 0, &gid); }, "ibv_query_gid");
    info.gid = has_gid ? Gid{load_array<16>(gid.raw, 0)} : previous;
    info.lid = Lid{port.lid};
    info.lmc = port.lmc;
    info.requires_grh = (port.flags & IBV_QPF_GRH_REQUIRED) != 0;
    if (device_.is_omni_path() && info.mtu == kLargestIbMtuCode) info.mtu = kLargestOpaMtuCode;
    info.sm_lid = Lid{port.sm_lid};
    info.sm_service_level = port.sm_sl;
    info.first_pkey = state.pkeys.empty() ? kDefaultPkey : state.pkeys[0];
    // No event tells of a cable that is plugged in, so a port that is down may have one by now.
    if (port.state != IBV_PORT_DOWN) {
      info.remedy = "it has a link, but no subnet manager has set it up; start one, such as opensm";
    }
  }

  void handle_mad(const MadPacket& packet) {
    const auto reply = SaMessage::parse(packet.bytes());
    if (reply && reply->method == UMAD_METHOD_GET_RESP && reply->status == SaStatus::kSuccess) {
      if (const auto* member = std::get_if<MemberRecord>(&reply->record))
        kernel_.note_answer(*member);
    }
    deliver(packet);
  }

  // If the kernel may need the group, we stay in it and answer for the SA.
  void leave_if_unused(const MadPacket& packet, const SaMessage& request) {
    const auto& member = std::get<MemberRecord>(request.record);
    const auto is_needed = std::make_shared<bool>();
    const auto ask_kernel = [is_needed, member] {
      *is_needed = may_need(kernel_access().find(member.port.guid()), member.mgid);
    };
    worker_.submit(ask_kernel, [this, is_needed, packet, request, mgid = member.mgid] {
      // Another of our instances may have joined while the job ran.
      if (!*is_needed && !is_held_by_others(mgid)) return umad_.send(packet);
      SaMessage reply = request;
      reply.method = request.reply_method();
      deliver({.mad = reply.encode(), .peer = packet.peer});
    });
  }

  UmadPort umad_;
  KernelWatch kernel_;
  std::unique_ptr<KernelCm> kernel_cm_;
};

}  // namespace

std::unique_ptr<VerbsManagementPort> open_infiniband(const PortDescription& port,
                                                     const Options& options) {
  return std::make_unique<InfinibandManagementPort>(port, options);
}

}  // namespace ipoib::verbs
