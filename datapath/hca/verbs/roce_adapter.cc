#include "datapath/hca/verbs/roce_adapter.h"

#include <fmt/format.h>
#include <netinet/in.h>

#include <atomic>
#include <cerrno>
#include <cstring>

#include "datapath/base/error.h"
#include "datapath/hca/transitions.h"
#include "datapath/hca/verbs/roce_routes.h"

namespace ipoib::verbs {
namespace {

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
  Gid underlay_of(const Gid& mgid) const {
    return chosen_group ? gid_of(*chosen_group) : underlay_group(partition_in(mgid), over_ipv4);
  }
  Gid destination_for(const Gid& gid) const { return gid.is_multicast() ? underlay_of(gid) : gid; }

  Inbox& inbox;
  RouteTable routes;
  const std::optional<IpAddress> chosen_group;
  std::atomic<bool> over_ipv4{};
  std::atomic<unsigned> interface{};
  // The groups that each queue pair is attached to, by tag.
  std::map<std::pair<Qpn, uint32_t>, Gid> attached{};
};

class RoceQueuePair final : public VerbsQueuePair {
 public:
  RoceQueuePair(const Device& device, const QueuePairConfig& config, RocePort& port)
      : VerbsQueuePair(device, config), port_(port), is_datagram_(config.type == IBV_QPT_UD) {}
  ~RoceQueuePair() override {
    while (!underlays_.empty()) detach(Gid{underlays_.begin()->first}, Lid{});
  }

  int modify(const ibv_qp_attr& attributes, unsigned mask) override {
    ibv_qp_attr routed = attributes;
    if ((mask & IBV_QP_AV) != 0)
      routed.ah_attr = port_.routes.attributes_for(from_verbs(attributes.ah_attr).gid);
    return VerbsQueuePair::modify(routed, mask);
  }

  int post_send(ibv_send_wr* first, ibv_send_wr** refused) override {
    if (!is_datagram_) return VerbsQueuePair::post_send(first, refused);
    placeholders_.clear();
    for (ibv_send_wr* request = first; request != nullptr; request = request->next) {
      const auto& handle = RoceAddressHandle::behind(*request->wr.ud.ah);
      placeholders_.push_back(std::exchange(request->wr.ud.ah, port_.routes.use(handle.route)));
      if (!handle.tag) continue;
      request->opcode = IBV_WR_SEND_WITH_IMM;
      request->imm_data = htobe32(*handle.tag);
    }
    const int error = VerbsQueuePair::post_send(first, refused);
    for (ibv_ah* placeholder : placeholders_)
      std::exchange(first, first->next)->wr.ud.ah = placeholder;
    return error;
  }

  int attach(const Gid& mgid, Lid /*mlid*/) override {
    if (!mgid.is_multicast()) return EINVAL;
    if (underlays_.contains(mgid)) return 0;
    const Gid underlay = port_.underlay_of(mgid);
    if (!memberships_.contains(underlay)) {
      FileDescriptor socket = join_on_ethernet(underlay, port_.interface);
      if (!socket) return errno;
      if (const int error = VerbsQueuePair::attach(underlay, Lid{})) return error;
      memberships_[underlay] = std::move(socket);
    }
    underlays_[mgid] = underlay;
    port_.inbox.post(
        [&port = port_, qpn = number(), mgid] { port.attached[{qpn, tag_of(mgid)}] = mgid; });
    return 0;
  }

  int detach(const Gid& mgid, Lid /*mlid*/) override {
    const auto gone = underlays_.extract(mgid);
    if (!gone) return EINVAL;
    port_.inbox.post(
        [&port = port_, qpn = number(), mgid] { port.attached.erase({qpn, tag_of(mgid)}); });
    if (std::ranges::any_of(underlays_,
                            [&](auto& entry) { return entry.second == gone.mapped(); })) {
      return 0;
    }
    memberships_.erase(gone.mapped());
    return VerbsQueuePair::detach(gone.mapped(), Lid{});
  }

 private:
  RocePort& port_;
  bool is_datagram_;
  std::vector<ibv_ah*> placeholders_;
  // The underlay group of each attached MGID, and the socket that holds each underlay group.
  std::map<Gid, Gid> underlays_;
  std::map<Gid, FileDescriptor> memberships_;
};

class RoceAdapter final : public VerbsAdapter {
 public:
  RoceAdapter(const PortDescription& port, const Options& options, std::shared_ptr<LidTable> lids)
      : VerbsAdapter(port, options),
        port_{*worker_.inbox(), {device_, poller_, RoceClass(options)}, options.roce_group},
        lids_(std::move(lids)) {}
  ~RoceAdapter() override { worker_.stop(); }

  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairConfig& config) override {
    return std::make_unique<RoceQueuePair>(device_, config, port_);
  }

  std::unique_ptr<AddressHandle> create_address_handle(const AddressVector& vector) override {
    // The caller may have heard of a new GID from the control thread first.
    inbox()->run();
    const Gid destination = port_.destination_for(vector.gid);
    if (auto route = port_.routes.find(destination)) {
      const auto tag = vector.gid.is_multicast() ? std::optional(tag_of(vector.gid)) : std::nullopt;
      return std::make_unique<RoceAddressHandle>(std::move(route), tag);
    }
    const bool has_failed = port_.routes.take_failure(destination);
    if (port_.routes.resolve(destination, {}) && !has_failed) return nullptr;
    throw Error(fmt::format("the Ethernet address of {} is not known yet", to_string(destination)));
  }

  void normalize_rx(std::span<RxCompletion> batch) override {
    for (RxCompletion& received : batch) {
      if (received.is_datagram)
        received.is_wanted = normalize(*received.completion, received.buffer.first(kGrhSize));
    }
  }

  void advance(TimePoint now) override { port_.routes.advance(now); }

  void set_state(const PortState& state) override {
    if (state.info.gid != state_.info.gid || state.gid_index != state_.gid_index) {
      port_.routes.start_over(state.info.gid, state.gid_index);
    }
    port_.over_ipv4 = is_ipv4(state.info.gid);
    port_.interface = state.interface;
    state_ = state;
  }

  void resolve(const Gid& gid, const std::function<void(bool found)>& done) override {
    port_.routes.resolve(port_.destination_for(gid), done);
  }

 private:
  // False if the datagram is not for us.
  bool normalize(ibv_wc& completion, MutableBytes grh_slot) {
    auto grh = parse_ip_header(grh_slot, port_.over_ipv4);
    if (!grh || completion.byte_len < kGrhSize) return false;
    if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
      const auto group =
          port_.attached.find({Qpn{completion.qp_num}, be32toh(completion.imm_data)});
      if (group == port_.attached.end()) return false;
      grh->destination = group->second;
    }
    grh->write(grh_slot, completion.byte_len - kGrhSize);
    completion.wc_flags = IBV_WC_GRH;
    completion.slid = raw(lids_->lid_of(grh->source, state_.info.gid));
    completion.sl = 0;
    return true;
  }

  RocePort port_;
  std::shared_ptr<LidTable> lids_;
};

}  // namespace

std::unique_ptr<VerbsAdapter> make_roce_adapter(const PortDescription& port, const Options& options,
                                                std::shared_ptr<LidTable> lids) {
  return std::make_unique<RoceAdapter>(port, options, std::move(lids));
}

}  // namespace ipoib::verbs
