// A RoCE port, made to look like an InfiniBand one. It answers SA requests itself, gives its peers
// LIDs, and carries all of a partition's groups in one IP multicast group.
#include <fmt/core.h>
#include <infiniband/umad_types.h>
#include <net/if.h>
#include <netinet/in.h>

#include <atomic>
#include <cerrno>
#include <cstring>

#include "datapath/base/error.h"
#include "datapath/base/log.h"
#include "datapath/hca/verbs/roce_addresses.h"
#include "datapath/hca/verbs/roce_routes.h"
#include "datapath/hca/verbs/verbs_adapter.h"
#include "datapath/wire/sa_messages.h"

namespace ipoib::verbs {
namespace {

constexpr Lid kGroupLid{0xc000};
// 268 ms: the far end may be software, which can be descheduled.
constexpr uint8_t kPacketLife = 16;

Pkey partition_in(const Gid& mgid) { return Pkey{load16(mgid.bytes, 4)}; }

// A work request names one of these, and post_send() puts the real handle in its place.
class RoceAddressHandle final : public AddressHandle, private ibv_ah {
 public:
  RoceAddressHandle(std::shared_ptr<Route> way, std::optional<uint32_t> group)
      : ibv_ah{}, route(std::move(way)), tag(group) {}

  ibv_ah* get() override { return this; }
  static const RoceAddressHandle& behind(ibv_ah& handle) {
    return static_cast<RoceAddressHandle&>(handle);
  }

  const std::shared_ptr<Route> route;
  const std::optional<uint32_t> tag;
};

// Attaching sets only the adapter's filter. This makes the host and its switch take part.
FileDescriptor join_on_ethernet(const Gid& group, unsigned interface) {
  group_req request{.gr_interface = interface, .gr_group = {}};
  const bool v4 = is_ipv4(group);
  request.gr_group.ss_family = v4 ? AF_INET : AF_INET6;
  if (v4) {
    std::memcpy(&reinterpret_cast<sockaddr_in&>(request.gr_group).sin_addr, &group.bytes[12], 4);
  } else {
    std::memcpy(&reinterpret_cast<sockaddr_in6&>(request.gr_group).sin6_addr, &group.bytes, 16);
  }
  FileDescriptor socket(::socket(request.gr_group.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (socket && ::setsockopt(socket.get(), v4 ? int{IPPROTO_IP} : int{IPPROTO_IPV6},
                             MCAST_JOIN_GROUP, &request, sizeof request) != 0) {
    return {};
  }
  return socket;
}

// What queue pairs need of their port. The worker reads the atomics.
struct RocePort {
  Gid carrier_of(const Gid& mgid) const {
    return chosen_group ? gid_of(*chosen_group) : carrier_group(partition_in(mgid), over_ipv4);
  }

  Worker& worker;
  RouteTable routes;
  const std::optional<IpAddress> chosen_group;
  std::atomic<bool> over_ipv4{};
  std::atomic<uint8_t> gid_index{};
  std::atomic<unsigned> interface{};
  // The groups that each queue pair is attached to, by tag.
  std::map<std::pair<Qpn, uint32_t>, Gid> attached{};
};

class RoceQueuePair final : public VerbsQueuePair {
 public:
  RoceQueuePair(const Device& device, const QueuePairConfig& config, RocePort& port)
      : VerbsQueuePair(device, config), port_(port), is_datagram_(config.type == IBV_QPT_UD) {}
  ~RoceQueuePair() override {
    while (!carriers_.empty()) detach(Gid{carriers_.begin()->first}, kGroupLid);
  }

  int modify(const ibv_qp_attr& attributes, unsigned mask) override {
    ibv_qp_attr routed = attributes;
    routed.ah_attr.dlid = 0;
    routed.ah_attr.is_global = 1;
    routed.ah_attr.grh.sgid_index = port_.gid_index;
    return VerbsQueuePair::modify(routed, mask);
  }

  int post_send(ibv_send_wr* first, ibv_send_wr** refused) override {
    if (!is_datagram_) return VerbsQueuePair::post_send(first, refused);
    stand_ins_.clear();
    for (ibv_send_wr* request = first; request != nullptr; request = request->next) {
      const auto& handle = RoceAddressHandle::behind(*request->wr.ud.ah);
      stand_ins_.push_back(std::exchange(request->wr.ud.ah, port_.routes.use(handle.route)));
      if (!handle.tag) continue;
      request->opcode = IBV_WR_SEND_WITH_IMM;
      request->imm_data = htobe32(*handle.tag);
    }
    const int error = VerbsQueuePair::post_send(first, refused);
    for (ibv_ah* stand_in : stand_ins_) std::exchange(first, first->next)->wr.ud.ah = stand_in;
    return error;
  }

  int attach(const Gid& mgid, Lid /*mlid*/) override {
    if (!mgid.is_multicast()) return EINVAL;
    if (carriers_.contains(mgid)) return 0;
    const Gid carrier = port_.carrier_of(mgid);
    if (!memberships_.contains(carrier)) {
      FileDescriptor socket = join_on_ethernet(carrier, port_.interface);
      if (!socket) return errno;
      if (const int error = VerbsQueuePair::attach(carrier, Lid{})) return error;
      memberships_[carrier] = std::move(socket);
    }
    carriers_[mgid] = carrier;
    port_.worker.tell_owner(
        [&port = port_, qpn = number(), mgid] { port.attached[{qpn, tag_of(mgid)}] = mgid; });
    return 0;
  }

  int detach(const Gid& mgid, Lid /*mlid*/) override {
    const auto gone = carriers_.extract(mgid);
    if (!gone) return EINVAL;
    port_.worker.tell_owner(
        [&port = port_, qpn = number(), mgid] { port.attached.erase({qpn, tag_of(mgid)}); });
    if (std::ranges::any_of(carriers_,
                            [&](auto& entry) { return entry.second == gone.mapped(); })) {
      return 0;
    }
    memberships_.erase(gone.mapped());
    return VerbsQueuePair::detach(gone.mapped(), Lid{});
  }

 private:
  RocePort& port_;
  bool is_datagram_;
  std::vector<ibv_ah*> stand_ins_;
  // The IP group that carries each attached MGID, and the socket that holds each IP group.
  std::map<Gid, Gid> carriers_;
  std::map<Gid, FileDescriptor> memberships_;
};

class RoceAdapter final : public VerbsAdapter {
 public:
  RoceAdapter(const PortDescription& port, const Options& options)
      : VerbsAdapter(port, options), port_{worker_, {device_, poller_}, options.roce_group} {
    adopt(read_state({}));
    const bool has_gid = state_.interface != 0;
    if (options.gid_index && !has_gid) {
      throw Error(fmt::format("{} has no RoCEv2 GID at index {}; see 'ibv_devinfo -v'", name(),
                              *options.gid_index),
                  ExitCode::kUsage);
    }
    if (options.roce_group && has_gid && options.roce_group->is_v6() == port_.over_ipv4) {
      throw Error(fmt::format("--roce-group and the GID {} are of different IP versions; choose "
                              "another group, or another GID with --gid-index",
                              to_string(state_.info.gid)),
                  ExitCode::kUsage);
    }
  }
  ~RoceAdapter() override { worker_.stop(); }

  std::optional<PkeyEntry> find_pkey(Pkey partition) override {
    if (partition_of(partition) == 0) return std::nullopt;
    return PkeyEntry{full_member(partition), 0};
  }

  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairConfig& config) override {
    return std::make_unique<RoceQueuePair>(device_, config, port_);
  }

  std::unique_ptr<AddressHandle> create_address_handle(const AddressVector& vector) override {
    const bool is_group = vector.gid.is_multicast();
    const Gid destination = is_group ? port_.carrier_of(vector.gid) : vector.gid;
    if (auto route = port_.routes.find(destination)) {
      return std::make_unique<RoceAddressHandle>(
          std::move(route), is_group ? std::optional(tag_of(vector.gid)) : std::nullopt);
    }
    port_.routes.resolve(destination, [](bool /*found*/) {});
    throw Error(fmt::format("the Ethernet address of {} is not known yet", to_string(destination)));
  }

  void sift(std::span<ReceivedDatagram> datagrams) override {
    for (ReceivedDatagram& datagram : datagrams) datagram.is_wanted = restate(datagram);
  }

  void send_mad(const MadPacket& packet) override {
    auto message = SaMessage::parse(packet.bytes());
    if (!message || message->is_reply() || !state_.info.active) return;
    const bool is_join = message->method == UMAD_METHOD_SET;
    message->method = message->reply_method();
    const Gid destination =
        std::visit([this](auto& record) { return fill_in(record); }, message->record);
    auto answer = [this, reply = *message](bool found) mutable {
      if (!found) reply.status = SaStatus::kNoRecords;
      deliver({.mad = reply.encode(), .peer = LidTable::kSmLid});
    };
    const bool is_leave = std::holds_alternative<MemberRecord>(message->record) && !is_join;
    is_leave ? answer(true) : port_.routes.resolve(destination, answer);
  }

  bool claim_connection_management() override { return false; }
  std::string why_claim_failed() const override { return "RoCE has no standard IPoIB"; }
  void advance(TimePoint now) override {
    VerbsAdapter::advance(now);
    port_.routes.advance(now);
  }

 private:
  void complete(PortState& state, const ibv_port_attr& port, const Gid& previous) const override {
    auto table = read_gid_table(*device_.context, device_.port, port.gid_tbl_len);
    if (options_.roce_group && !options_.gid_index) {
      std::erase_if(table, [this](const GidCandidate& candidate) {
        return is_ipv4(candidate.gid) == options_.roce_group->is_v6();
      });
    }
    const auto chosen = choose_gid(table, options_.gid_index, previous);
    PortInfo& info = state.info;
    info.remedy = info.active ? "it has no RoCEv2 GID to use; give its Ethernet interface an IP "
                                "address, of the same version as any --roce-group"
                              : "bring its Ethernet interface up, and check the cable";
    info.active = info.active && chosen;
    info.gid = chosen ? chosen->gid : previous;
    info.lid = LidTable::kOwnLid;
    info.sm_lid = LidTable::kSmLid;
    info.first_pkey = kDefaultPkey;
    if (!chosen) return;
    state.gid_index = chosen->index;
    state.interface = chosen->interface;
  }

  void adopt(PortState state) override {
    if (state.info.gid != state_.info.gid || state.gid_index != state_.gid_index) {
      port_.routes.start_over(state.gid_index);
    }
    port_.over_ipv4 = is_ipv4(state.info.gid);
    port_.gid_index = state.gid_index;
    port_.interface = state.interface;
    const size_t mtu = decode_mtu(state.info.mtu) - kIpoibHeaderSize;
    std::array<char, IF_NAMESIZE> ethernet{};
    if (mtu < kSmallestIpv6Mtu && ::if_indextoname(state.interface, ethernet.data()) != nullptr &&
        !std::exchange(has_warned_of_mtu_, true)) {
      log::warning(
          "datagrams on {} hold only {} bytes, and IPv6 needs {}; run 'ip link set {} mtu 2200' "
          "(or 4200) on every machine, let the switch pass such frames, and restart the daemon",
          name(), mtu, kSmallestIpv6Mtu, ethernet.data());
    }
    state_ = std::move(state);
  }

  Lid lid_of(const Gid& gid) {
    return gid == state_.info.gid ? LidTable::kOwnLid : lids_.lid_of(gid);
  }

  // Each returns the address that has to be resolved before the answer holds.
  Gid fill_in(PathRecord& path) {
    path.destination_lid = lid_of(path.destination);
    path.source_lid = LidTable::kOwnLid;
    path.hop_limit = kRoceHopLimit;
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
    member.scope = kLinkLocalScope;
    return port_.carrier_of(member.mgid);
  }

  bool restate(ReceivedDatagram& datagram) {
    ibv_wc& completion = *datagram.completion;
    auto grh = parse_ip_header(datagram.grh_slot, port_.over_ipv4);
    if (!grh || completion.byte_len < kGrhSize) return false;
    if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
      const auto group =
          port_.attached.find({Qpn{completion.qp_num}, be32toh(completion.imm_data)});
      if (group == port_.attached.end()) return false;
      grh->destination = group->second;
    }
    grh->write(datagram.grh_slot, completion.byte_len - kGrhSize);
    completion.wc_flags = IBV_WC_GRH;
    completion.slid = raw(lid_of(grh->source));
    completion.sl = 0;
    return true;
  }

  RocePort port_;
  LidTable lids_;
  bool has_warned_of_mtu_ = false;
};

}  // namespace

std::unique_ptr<Adapter> open_roce(const PortDescription& port, const Options& options) {
  return std::make_unique<RoceAdapter>(port, options);
}

}  // namespace ipoib::verbs
