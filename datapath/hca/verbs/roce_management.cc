// The management port on RoCE, which has no subnet manager. It answers SA requests itself.
#include <fmt/format.h>
#include <infiniband/umad_types.h>
#include <net/if.h>

#include "datapath/base/error.h"
#include "datapath/base/log.h"
#include "datapath/hca/transitions.h"
#include "datapath/hca/verbs/roce_adapter.h"
#include "datapath/hca/verbs/verbs_management.h"
#include "datapath/wire/sa_messages.h"

namespace ipoib::verbs {
namespace {

constexpr Lid kGroupLid{0xc000};
// 268 ms: the far end may be software, which can be descheduled.
constexpr uint8_t kPacketLife = 16;

class RoceManagementPort final : public VerbsManagementPort {
 public:
  RoceManagementPort(const PortDescription& port, const Options& options)
      : VerbsManagementPort(port, options) {
    require_multicast();
    set_state(read_state({}));
    const bool has_gid = state_.interface != 0;
    if (options.gid_index && !has_gid) {
      throw Error(fmt::format("{} has no RoCEv2 GID at index {}; see 'ibv_devinfo -v'", port.name(),
                              *options.gid_index),
                  ExitCode::kUsage);
    }
    if (options.roce_group && has_gid && options.roce_group->is_v6() == is_ipv4(state_.info.gid)) {
      throw Error(fmt::format("--roce-group and the GID {} are of different IP versions; choose "
                              "another group, or another GID with --gid-index",
                              to_string(state_.info.gid)),
                  ExitCode::kUsage);
    }
  }
  ~RoceManagementPort() override { worker_.stop(); }

  void send_mad(const MadPacket& packet) override {
    auto message = SaMessage::parse(packet.bytes());
    if (!message || message->is_reply() || !state_.info.active) return;
    const bool is_leave =
        std::holds_alternative<MemberRecord>(message->record) && message->method != UMAD_METHOD_SET;
    message->method = message->reply_method();
    const Gid gid = std::visit([this](auto& record) { return fill_in(record); }, message->record);
    is_leave ? answer(*message, true) : resolve_then_answer(gid, *message);
  }

  bool claim_connection_management() override { return false; }
  std::string why_claim_failed() const override { return "RoCE has no standard IPoIB"; }

 private:
  struct Resolution {
    std::atomic<size_t> adapters_left = 0;
    std::atomic<bool> has_failed = false;
  };

  // bnxt_re, hns, qedr, erdma and ionic have none, and ARP and neighbour discovery need it.
  void require_multicast() const {
    const auto cq = make_completion_queue(device_, 2, 0);
    VerbsQueuePair qp(device_, {IBV_QPT_UD, cq.get(), cq.get(), 1, 1});
    // mlx4 attaches only a queue pair that has a port. A failure is counted, and proves nothing.
    if (start_queue_pair(qp, DatagramSettings{.port = device_.port}) != 0) return;
    if (qp.adapter_has_multicast(underlay_group(kDefaultPkey, false))) return;
    throw Error(
        fmt::format("{} cannot receive multicast, which IPoIB needs to find its neighbours; use "
                    "another adapter, or turn this one's RoCE off and use Soft-RoCE",
                    device_.name));
  }

  // An address handle belongs to one device context, so each adapter resolves the GID for itself.
  // If one is too busy, there is no answer, and the SA client asks again.
  void resolve_then_answer(const Gid& gid, const SaMessage& reply) {
    const auto resolution = std::make_shared<Resolution>();
    resolution->adapters_left = adapter_count();
    const auto done = [this, inbox = worker_.inbox(), resolution, reply](bool found) {
      if (!found) resolution->has_failed = true;
      if (--resolution->adapters_left > 0) return;
      inbox->post([this, resolution, reply] { answer(reply, !resolution->has_failed); });
    };
    post_to_adapters([gid, done](VerbsAdapter& adapter) { adapter.resolve(gid, done); });
  }

  void answer(SaMessage reply, bool found) {
    if (!found) reply.status = SaStatus::kNoRecords;
    deliver({.mad = reply.encode(), .peer = LidTable::kSmLid});
  }

  // Each returns the GID that has to be resolved before the answer holds.
  Gid fill_in(PathRecord& path) const {
    path.destination_lid = lids_->lid_of(path.destination, state_.info.gid);
    path.source_lid = LidTable::kOwnLid;
    path.hop_limit = kRoceHopLimit;
    path.flow_label = flow_label_between(state_.info.gid.hash(), path.destination.hash());
    path.traffic_class = class_.traffic_class;
    path.service_level = class_.service_level;
    path.reversible = true;
    path.mtu = Selected::exactly(state_.info.mtu);
    path.packet_life = Selected::exactly(kPacketLife);
    return path.destination;
  }

  Gid fill_in(MemberRecord& member) const {
    member.qkey = qkey_of(partition_in(member.mgid));
    member.mlid = kGroupLid;
    member.mtu = Selected::exactly(state_.info.mtu);
    member.hop_limit = kRoceHopLimit;
    member.traffic_class = class_.traffic_class;
    member.service_level = class_.service_level;
    member.scope = kLinkLocalScope;
    return member.mgid;
  }

  std::unique_ptr<VerbsAdapter> make_adapter(const PortDescription& port) override {
    return make_roce_adapter(port, options_, lids_);
  }

  void complete(PortState& state, const ibv_port_attr& port, const Gid& previous) const override {
    auto table = usable_gids(read_gid_table(*device_.context, device_.port, port.gid_tbl_len));
    const bool has_only_v1 = !table.empty() && !table.front().is_v2;
    if (options_.roce_group && !options_.gid_index) {
      std::erase_if(table, [this](const GidCandidate& candidate) {
        return is_ipv4(candidate.gid) == options_.roce_group->is_v6();
      });
    }
    const auto chosen = choose_gid(table, options_.gid_index, previous);
    state.is_roce = true;
    PortInfo& info = state.info;
    if (!info.active) {
      info.remedy = "bring its Ethernet interface up, and check the cable";
    } else if (has_only_v1) {
      info.remedy =
          "it has only RoCE v1, which needs IPv6; turn that on for its Ethernet interface, and "
          "give no IPv4 --roce-group";
    } else {
      info.remedy =
          "it has no RoCEv2 GID to use; give its Ethernet interface an IP address, of the same "
          "version as any --roce-group";
    }
    info.active = info.active && chosen;
    info.gid = chosen ? chosen->gid : previous;
    info.lid = LidTable::kOwnLid;
    info.sm_lid = LidTable::kSmLid;
    info.first_pkey = kDefaultPkey;
    if (!chosen) return;
    state.gid_index = chosen->index;
    state.interface = chosen->interface;
  }

  void set_state(PortState state) override {
    const size_t mtu = decode_mtu(state.info.mtu) - kIpoibHeaderSize;
    std::array<char, IF_NAMESIZE> ethernet{};
    if (mtu < kSmallestIpv6Mtu && ::if_indextoname(state.interface, ethernet.data()) != nullptr &&
        !std::exchange(has_warned_of_mtu_, true)) {
      log::warning(
          "datagrams on {} hold only {} bytes, and IPv6 needs {}; run 'ip link set {} mtu 2200' "
          "(or 4200) on every machine, let the switch pass such frames, and restart the daemon",
          device_.name, mtu, kSmallestIpv6Mtu, ethernet.data());
    }
    state_ = std::move(state);
  }

  const RoceClass class_{options_};
  const std::shared_ptr<LidTable> lids_ = std::make_shared<LidTable>();
  bool has_warned_of_mtu_ = false;
};

}  // namespace

std::unique_ptr<VerbsManagementPort> open_roce(const PortDescription& port,
                                               const Options& options) {
  return std::make_unique<RoceManagementPort>(port, options);
}

}  // namespace ipoib::verbs
