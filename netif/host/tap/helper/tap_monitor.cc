#include "netif/host/tap/helper/tap_monitor.h"

#include <linux/rtnetlink.h>

#include "netif/host/synthetic_macs.h"
#include "netif/host/tap/helper/features.h"
#include "netif/host/tap/helper/gro_settings.h"
#include "netif/host/tap/helper/kernel_release.h"
#include "netif/host/tap/helper/tunnel_sockets.h"
#include "netif/host/tap/memberships.h"
#include "netif/host/tap/tap_frames.h"

namespace ipoib::helper {
namespace {

// However often the daemon asks, neither is read more often than this.
constexpr Duration kGroupsPause = 20ms;
constexpr Duration kTablesPause = 100ms;

constexpr Duration kQdiscPause = 200ms;

// Work that throws stays due.
template <typename Work>
void when_due(Timer& timer, TimePoint now, Work work) {
  if (!timer.fire(now)) return;
  try {
    work();
  } catch (...) {
    timer.schedule(now);
    throw;
  }
}

template <typename Element>
std::vector<Element> at_most(size_t limit, std::vector<Element> list) {
  list.resize(std::min(list.size(), limit));
  return list;
}

bool is_peer(const NeighbourEntry& entry) {
  return entry.mac && entry.mac->bytes[0] == kPeerMacKind;
}

bool post(const MessageSocket& channel, Event event) {
  return channel.send(codec::encode(std::move(event)), MessageSocket::Wait::kNo);
}

template <typename Message>
bool post_once(const MessageSocket& channel, std::optional<Message>& message) {
  if (message && post(channel, *message)) message.reset();
  return !message;
}

bool post_changes(const MessageSocket& channel, auto& table) {
  for (auto changes = table.changes(); !changes.empty(); changes = table.changes()) {
    if (!post(channel, changes)) return false;
    table.note_sent(changes);
  }
  return true;
}

}  // namespace

TapMonitor::TapMonitor(Poller& poller, TapDevice device, std::vector<IpPrefix> addresses,
                       std::optional<int> master)
    : poller_(poller), device_(std::move(device)), addresses_(std::move(addresses)) {
  follow_place(device_.network_namespace());
  const InterfaceInfo info = TapVisit(device_).info;
  prepared_master_ = master.value_or(info.master);
  had_ipv6_ = takes_ipv6(info);
  if (info.is_running) drops_before_carrier_ = 0;
  look_again();
}

void TapMonitor::apply(const Settings& settings) {
  const bool has_new_mtu = settings.mtu_changes != wanted_.mtu_changes;
  if (has_new_mtu && (settings.mtu < kSmallestIpv4Mtu || settings.mtu > kConnectedMtu)) {
    throw Error("the helper refuses an MTU that IPoIB cannot have");
  }
  if (!settings.alias.empty() && !is_our_alias(settings.alias)) {
    throw Error("the helper refuses an alias that is no IPoIB address");
  }
  if (has_new_mtu || settings.alias != wanted_.alias || settings.speed != wanted_.speed)
    look_again();
  if (settings.heartbeats != wanted_.heartbeats) heartbeats_.note_heartbeat();
  if (settings.membership_reports != wanted_.membership_reports)
    groups_timer_.schedule(groups_read_at_ + kGroupsPause);
  if (settings.neighbour_rereads != wanted_.neighbour_rereads)
    tables_timer_.schedule(tables_read_at_ + kTablesPause);
  if (settings.synchronizations != wanted_.synchronizations) {
    read_notices();
    owes_synchronized_ = true;
  }
  wanted_ = settings;
  write_carrier();
}

// Carrier comes on only once the interface has the MTU and the speed that go with it.
void TapMonitor::write_carrier() {
  const std::optional<bool> carrier = heartbeats_.is_silent() ? false : wanted_.carrier;
  if (!carrier || carrier == applied_.carrier) return;
  if (*carrier && (applied_.mtu_changes != wanted_.mtu_changes || applied_.speed != wanted_.speed))
    return;
  device_.set_carrier(*carrier);
  applied_.carrier = carrier;
  // Newer kernels act on the carrier at once if the interface is read.
  look_again();
}

void TapMonitor::set_addresses(const std::vector<IpPrefix>& addresses) {
  TapVisit tap(device_);
  replace_addresses(tap, addresses_, addresses);
  addresses_ = addresses;
}

uint64_t TapMonitor::count_drops() {
  TapVisit tap(device_);
  // With back-pressure, what finds no room is dropped before it reaches the TAP.
  return tap.info.tx_dropped - drops_before_carrier_.value_or(tap.info.tx_dropped) +
         (device_.pushes_back() ? qdisc_drops_.count(tap.socket, tap.info.index) : 0);
}

void TapMonitor::read_notices() {
  try {
    if (notices_->read([this](nlmsghdr& notice) { take_notice(notice); })) return;
  } catch (const std::bad_alloc&) {
    is_short_of_memory_ = true;
  }
  look_again();
  is_bridge_stale_ = are_tunnels_stale_ = are_qdiscs_stale_ = true;
  tables_timer_.schedule(tables_read_at_ + kTablesPause);
}

void TapMonitor::take_notice(nlmsghdr& notice) {
  switch (notice.nlmsg_type) {
    case RTM_NEWNEIGH:
    case RTM_DELNEIGH: {
      const NeighbourEntry entry = NeighbourEntry::parse(notice);
      take_neighbour(entry);
      if (uppers_.bridge != 0 && entry.master == uppers_.bridge) local_macs_.apply(entry);
      return;
    }
    case RTM_NEWLINK:
    case RTM_DELLINK:
      return take_link_notice(InterfaceInfo::parse(notice), notice.nlmsg_type == RTM_NEWLINK);
    // The kernel's default may be back. The pause is for a script that is about to add another.
    case RTM_NEWQDISC:
    case RTM_DELQDISC:
      are_qdiscs_stale_ = true;
      return interface_timer_.schedule(clock_now() + kQdiscPause);
    // A namespace loses its ID a moment before it loses its interfaces.
    case RTM_DELNSID: return interface_timer_.schedule(clock_now() + kRetryPause);
    default: return look_again();
  }
}

void TapMonitor::take_link_notice(const InterfaceInfo& link, bool is_new) {
  if (link.tunnel || (has_tunnels_ && link.index == uppers_.top())) {
    are_tunnels_stale_ = true;
    look_again();
  }
  if (link.index == index_) {
    // The kernel has dropped its IPv6 addresses, even if the change is undone by now.
    if (is_new && !takes_ipv6(link)) had_ipv6_ = false;
    look_again();
  } else if (uppers_.bond != 0 && (link.index == uppers_.bond || link.master == uppers_.bond)) {
    look_again();
  } else if (uppers_.bridge != 0 && link.master == uppers_.bridge && link.index != uppers_.bridge) {
    local_macs_.set_port(link.index,
                         is_new ? std::optional(static_cast<uint32_t>(link.mtu)) : std::nullopt);
  }
}

// A bond or a bridge has the host's neighbours in the interface's place. Of those, only peers
// concern us.
void TapMonitor::take_neighbour(NeighbourEntry entry) {
  if (!entry.address || (entry.index != index_ && entry.index != uppers_.top())) return;
  if (entry.index != index_ && !is_peer(entry)) entry.mac.reset();
  neighbours_.apply(entry);
}

TimePoint TapMonitor::next_deadline() const {
  return std::max(resume_at_, std::min({interface_timer_.deadline(), tables_timer_.deadline(),
                                        groups_timer_.deadline(), macvlans_timer_.deadline(),
                                        heartbeats_.next_deadline()}));
}

void TapMonitor::poll(TimePoint now) {
  if (now < resume_at_) return;
  try {
    do_due_work(now);
  } catch (const InterfaceMoved&) {
    resume_at_ = now + 1ms;
  } catch (const Error& error) {
    failure_ = Failure::of(error);
    resume_at_ = failure_->is_shortage ? now + kRetryPause : kNever;
  } catch (const std::bad_alloc&) {
    is_short_of_memory_ = true;
    resume_at_ = now + kRetryPause;
  }
}

void TapMonitor::do_due_work(TimePoint now) {
  if (heartbeats_.poll(now)) {
    write_carrier();
    warn("the daemon stood still, so carrier was turned off for the bond to move");
  }
  when_due(interface_timer_, now, [&] { read_interface(now); });
  when_due(tables_timer_, now, [&] { read_tables(now); });
  when_due(groups_timer_, now, [&] { read_groups(now); });
  when_due(macvlans_timer_, now, [&] {
    TapVisit tap(device_);
    const bool had_macvlans = local_macs_.has_macvlans();
    read_macvlans(tap);
    if (local_macs_.has_macvlans() != had_macvlans) look_again();
  });
}

void TapMonitor::warn(std::string text) {
  if (warnings_.size() < kMaxWarnings) warnings_.push_back({std::move(text)});
}

// For a step that the link can do without, and that would be refused again.
template <typename Step>
void TapMonitor::warn_if_refused(Step step) {
  try {
    step();
  } catch (const Shortage&) {
    throw;
  } catch (const Error& error) {
    warn(error.what());
  }
}

void TapMonitor::follow_place(const NetworkNamespace& place) {
  if (place.inode() == namespace_inode_) return;
  NoticeSocket notices(place);
  poller_.watch(notices.descriptor(), EPOLLIN, [this](uint32_t /*events*/) { read_notices(); });
  if (notices_) {
    poller_.forget(notices_->descriptor());
    // Its addresses stayed behind, and ours were meant for that place.
    addresses_.clear();
  }
  notices_ = std::move(notices);
  namespace_inode_ = place.inode();
  index_ = 0;
}

// Each step notes that it is done only once it is, since a shortage may end this at any of them.
void TapMonitor::read_interface(TimePoint now) {
  follow_place(device_.network_namespace());
  TapVisit tap(device_);
  if (tap.place.inode() != namespace_inode_) throw InterfaceMoved();
  const InterfaceInfo& info = tap.info;
  InterfaceInfo bridge_port = find_bridge_port(tap.socket, info);
  if (info.index != index_ || uppers_of(info, bridge_port) != uppers_) {
    notices_->follow(info.index, uppers_of(info, bridge_port), has_tunnels_);
    index_ = info.index;
    uppers_ = uppers_of(info, bridge_port);
    is_bridge_stale_ = are_tunnels_stale_ = are_qdiscs_stale_ = true;
    tables_timer_.schedule(now);
    // A change before follow() has sent us no notice, so the reading starts again.
    tap.info = tap.socket.find_interface(info.name).value_or(InterfaceInfo{});
    bridge_port = find_bridge_port(tap.socket, info);
    if (info.index != index_ || uppers_of(info, bridge_port) != uppers_) throw InterfaceMoved();
  }
  bonded_.set_bonded(device_.descriptor(), info.is_bonded);
  heartbeats_.set_enabled(info.is_bonded, now);
  if (info.is_running && !drops_before_carrier_) drops_before_carrier_ = info.tx_dropped;
  write_settings(tap);
  prepare_bridge_port(tap, bridge_port);
  read_macvlans(tap);
  warn_if_refused([&] {
    gro_ = read_gro_policy(tap.socket.descriptor(), info);
    settle_tunnel_features(tap.socket.descriptor(), info.name);
  });
  state_ = {
      .name = info.name,
      .namespace_inode = namespace_inode_,
      .master = uppers_.top(),
      .bond = read_bond(tap.socket, info),
      .is_up = info.is_up,
      .is_running = info.is_running,
      .mtu = static_cast<uint32_t>(info.mtu),
      .mac = info.mac,
      .gro = with_tunnels(gro_, tap),
      .needs_snooping = info.master != 0 || has_upper_listeners_ || local_macs_.has_macvlans(),
      // Before, a subnet's first address was a broadcast address.
      .uses_subnet_addresses = is_linux_at_least("5.14"),
      .addresses = at_most(kMaxAddresses, tap.socket.usable_addresses(index_)),
      .mtu_changes = applied_.mtu_changes};
  groups_timer_.schedule(now);
}

// A host with no tunnel is spared the list of its interfaces.
GroPolicy TapMonitor::with_tunnels(GroPolicy policy, TapVisit& tap) {
  if (!has_tunnels_ && !are_tunnels_stale_) return policy;
  warn_if_refused([&] {
    if (!TapFrames(device_.descriptor()).has_tunnel_offloads()) return;
    const std::vector<InterfaceInfo> all = tap.socket.interfaces();
    const bool has_tunnels = std::ranges::any_of(all, has_open_tunnel);
    // Before the addresses are read, so that no change to them is missed.
    if (has_tunnels != has_tunnels_) notices_->follow(index_, uppers_, has_tunnels);
    has_tunnels_ = has_tunnels;
    if (has_tunnels) find_tunnel_sockets(policy, tap.socket, tap.info, all);
  });
  are_tunnels_stale_ = false;
  return policy;
}

void TapMonitor::write_settings(TapVisit& tap) {
  InterfaceInfo& info = tap.info;
  if (applied_.mtu_changes != wanted_.mtu_changes) {
    warn_if_refused([&] {
      tap.socket.change_interface(index_, {.mtu = wanted_.mtu});
      info.mtu = wanted_.mtu;
    });
    applied_.mtu_changes = wanted_.mtu_changes;
  }
  if (applied_.speed != wanted_.speed) {
    warn_if_refused(
        [&] { show_speed(tap.socket.descriptor(), info.name, wanted_.speed.value_or(0)); });
    applied_.speed = wanted_.speed;
  }
  write_carrier();
  if (applied_.alias != wanted_.alias && (info.alias.empty() || is_our_alias(info.alias))) {
    warn_if_refused([&] { tap.socket.change_interface(index_, {.alias = wanted_.alias}); });
  }
  applied_.alias = wanted_.alias;
  if (takes_ipv6(info) && !had_ipv6_) warn_if_refused([&] { add_ipv6_addresses(tap, addresses_); });
  had_ipv6_ = takes_ipv6(info);
  if (are_qdiscs_stale_ && info.is_up) {
    if (device_.pushes_back())
      warn_if_refused([&] { lengthen_default_qdiscs(tap.socket, index_); });
    are_qdiscs_stale_ = false;
  }
}

// Peers' reports go to groups that we are not in, so a snooping bridge never hears of them.
void TapMonitor::prepare_bridge_port(TapVisit& tap, const InterfaceInfo& port) {
  if (port.master != prepared_master_ && port.master != 0 && !port.has_chosen_multicast_router)
    warn_if_refused([&] { tap.socket.make_multicast_router_port(port.index); });
  prepared_master_ = port.master;
}

void TapMonitor::read_tables(TimePoint now) {
  tables_read_at_ = now;
  // Notices that wait are older than the tables, so they must not be applied after them.
  read_notices();
  TapVisit tap(device_);
  warn_if_refused([&] {
    std::vector<NeighbourEntry> neighbours = tap.socket.neighbours(tap.info.index);
    if (uppers_.top() != 0)
      std::ranges::copy_if(tap.socket.neighbours(uppers_.top()), std::back_inserter(neighbours),
                           is_peer);
    neighbours_.replace(neighbours);
    if (is_bridge_stale_) read_bridge(tap);
  });
  is_bridge_stale_ = false;
}

void TapMonitor::read_bridge(TapVisit& tap) {
  if (uppers_.bridge == 0) return local_macs_.replace_bridge({}, {});
  std::map<int, uint32_t> ports;
  for (const InterfaceInfo& port : tap.socket.ports_of(uppers_.bridge)) {
    if (port.index != index_ && port.index != uppers_.bond)
      ports[port.index] = static_cast<uint32_t>(port.mtu);
  }
  local_macs_.replace_bridge(ports, tap.socket.forwarding_entries(0, uppers_.bridge));
}

// The list is read whole, so a long one is read less often while guests come quickly.
void TapMonitor::read_macvlans(TapVisit& tap) {
  constexpr int kPauseForEachRead = 8;
  const TimePoint start = clock_now();
  std::vector<Mac> macs = tap.socket.further_macs(tap.info);
  if (uppers_.bridge != 0) {
    const InterfaceInfo bridge{.index = uppers_.bridge, .mac = tap.info.mac};
    std::ranges::copy(tap.socket.further_macs(bridge), std::back_inserter(macs));
  }
  local_macs_.replace_macvlans(std::move(macs));
  const TimePoint end = clock_now();
  macvlans_readable_at_ = end + std::min<Duration>(kPauseForEachRead * (end - start), kGroupsPause);
  if (local_macs_.has_macvlans()) macvlans_timer_.schedule(end + kMacvlanCheck);
}

void TapMonitor::read_groups(TimePoint now) {
  groups_read_at_ = now;
  TapVisit tap(device_);
  Memberships memberships = read_memberships(tap.info.index);
  if (memberships.has_upper_listeners != has_upper_listeners_) look_again();
  has_upper_listeners_ = memberships.has_upper_listeners;
  groups_ = {at_most(kMaxGroups, std::move(memberships.groups)), wanted_.membership_reports};
  if (!tap.info.is_up) return;
  groups_timer_.schedule(now + kUnannouncedChangeCheck);
  // The kernel sends no notice of a new gro_max_size, nor of an XDP program attached by a BPF link.
  warn_if_refused([&] {
    if (read_gro_policy(tap.socket.descriptor(), tap.info) != gro_) look_again();
  });
}

bool TapMonitor::send_events(const MessageSocket& channel, TimePoint now) {
  try {
    return send_due_events(channel);
  } catch (const std::bad_alloc&) {
    is_short_of_memory_ = true;
    resume_at_ = std::max(resume_at_, now + kRetryPause);
    look_again();
    return true;
  }
}

bool TapMonitor::send_due_events(const MessageSocket& channel) {
  if (is_short_of_memory_ && !failure_)
    failure_ = {"the helper cannot follow the interface: it is out of memory", true};
  is_short_of_memory_ = false;
  for (; !warnings_.empty(); warnings_.pop_front()) {
    if (!post(channel, warnings_.front())) return false;
  }
  // A failure goes first, since a larger event may be what there is no memory for.
  if (!post_once(channel, failure_) || !post_once(channel, state_) ||
      !post_once(channel, groups_) || !post_changes(channel, neighbours_) ||
      !post_changes(channel, local_macs_)) {
    return false;
  }
  const bool has_read_all =
      groups_read_at_ != TimePoint{} && interface_timer_.deadline() == kNever && !is_bridge_stale_;
  if (!owes_synchronized_ || !has_read_all) return true;
  owes_synchronized_ = !post(channel, Synchronized{wanted_.synchronizations});
  // The daemon has met a new MAC. Only one that we have seen listed can be seen to go.
  macvlans_timer_.schedule(macvlans_readable_at_);
  return !owes_synchronized_;
}

}  // namespace ipoib::helper
