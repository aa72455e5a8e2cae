#include "netif/host/tap/tap_port.h"

#include <sys/epoll.h>

#include "datapath/base/error.h"
#include "datapath/base/log.h"
#include "netif/host/tap/gro_settings.h"
#include "netif/host/tap/kernel_release.h"
#include "netif/host/tap/memberships.h"

namespace ipoib {
namespace {

// However fast the host reports, /proc is read no more often than this.
constexpr Duration kMembershipPause = 20ms;
constexpr Duration kRetryPause = 100ms;

// A TAP keeps alive the namespace that it was opened in. So one for another namespace is made
// here, under a passing name, and moved.
std::string first_name(const std::string& name, const NetworkNamespace& destination) {
  return destination.inode() == NetworkNamespace::current().inode() ? name : "ipoib-new%d";
}

InterfaceInfo look_up(RouteSocket& socket, const std::string& name) {
  const auto info = socket.find_interface(name);
  if (!info) throw Error("the interface was renamed or moved while it was being read");
  return *info;
}

// Any other alias is the user's.
bool is_our_alias(std::string_view alias) {
  return alias.empty() || (alias.size() == to_string(LinkAddress{}).size() &&
                           alias.find_first_not_of("0123456789abcdef:") == std::string_view::npos);
}

// Work that throws is due again after a pause.
template <typename Work>
void when_due(Timer& timer, TimePoint now, Work work) {
  if (!timer.fire(now)) return;
  try {
    work();
  } catch (const Error&) {
    timer.schedule(now + kRetryPause);
    throw;
  }
}

// For a step that the link can do without, and that would be refused again.
template <typename Step>
void warn_if_refused(Step step) {
  try {
    step();
  } catch (const Shortage&) {
    throw;
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
}

// A subnet's first IPv4 address takes the others with it, unless the interface promotes them.
void remove_only(RouteSocket& socket, const InterfaceInfo& interface, const IpPrefix& prefix) {
  if (prefix.address.is_v6() || interface.promotes_secondaries) {
    return socket.remove_address(interface.index, prefix);
  }
  socket.change_interface(interface.index, {.promotes_secondaries = true});
  try {
    socket.remove_address(interface.index, prefix);
  } catch (const Error&) {
    socket.change_interface(interface.index, {.promotes_secondaries = false});
    throw;
  }
  socket.change_interface(interface.index, {.promotes_secondaries = false});
}

}  // namespace

TapPort::TapPort(FrontConfig config, const NetworkNamespace& destination)
    : config_(std::move(config)),
      device_(first_name(config_.name, destination), config_.queues > 1),
      place_{config_.name, destination.inode()} {
  while (further_queues_.size() + 1 < config_.queues)
    further_queues_.emplace_back(device_.add_queue());
  notices_.subscribe();
  InterfaceChange change{.mac = config_.mac, .mtu = config_.mtu, .queue_length = kQueueLength};
  if (destination.inode() != NetworkNamespace::current().inode()) {
    notices_.listen_to(destination);
    RouteSocket home;
    // Under a name that no other daemon can be using over there.
    home.change_interface(look_up(home, device_.name()).index,
                          {.name = fmt::format("ipoib-{}", ::getpid()), .move_to = &destination});
    change.name = config_.name;
  }

  const NamespaceVisit visit(destination);
  RouteSocket socket;
  if (change.name && socket.find_interface(config_.name)) throw_name_taken(config_.name);
  index_ = look_up(socket, device_.name()).index;
  socket.change_interface(index_, change);
  socket.change_interface(index_, {.brings_up = true});
  for (const IpPrefix& prefix : config_.addresses) socket.add_address(index_, prefix);
  // These tell of our own doing.
  notices_.take_notices_about(index_, config_.mac);
  look_again();
}

TapPort::TapPort(FrontConfig config, const NetworkNamespace& destination, KeptTap kept)
    : config_(std::move(config)),
      device_(std::move(kept.queues.front())),
      takeover_ends_at_(std::chrono::steady_clock::now() + kTakeoverLimit) {
  for (TapDevice& queue : std::span(kept.queues).subspan(1))
    further_queues_.emplace_back(std::move(queue));
  const NetworkNamespace where = device_.network_namespace();
  place_ = {device_.name(), where.inode()};
  notices_.subscribe();
  if (where.inode() != NetworkNamespace::current().inode()) notices_.listen_to(where);

  const NamespaceVisit visit(where);
  RouteSocket socket;
  const InterfaceInfo info = look_up(socket, place_.name);
  index_ = info.index;
  master_ = kept.master.value_or(info.master);
  had_ipv6_ = info.is_up && info.mtu >= kSmallestIpv6Mtu;
  // If it was moved, the addresses were meant for the place that it left.
  const std::vector<IpPrefix> wanted = std::exchange(config_.addresses, {});
  if (where.inode() == destination.inode()) {
    config_.addresses = std::move(kept.addresses);
    set_addresses(wanted);
  }
  look_again();
}

std::vector<FrontQueue*> TapPort::further_queues() {
  std::vector<FrontQueue*> queues;
  queues.reserve(further_queues_.size());
  for (FurtherTapQueue& queue : further_queues_) queues.push_back(&queue);
  return queues;
}

std::vector<int> TapPort::lasting_descriptors() const {
  std::vector<int> all = device_.descriptors();
  for (const FurtherTapQueue& queue : further_queues_) {
    std::ranges::copy(queue.device().descriptors(), std::back_inserter(all));
  }
  return all;
}

void TapPort::set_carrier(bool carrier) {
  takeover_ends_at_ = kNever;
  device_.set_carrier(carrier);
}

template <typename Action>
void TapPort::with_interface(Action action) {
  const NetworkNamespace where = device_.network_namespace();
  warn_if_refused([&] {
    const NamespaceVisit visit(where);
    RouteSocket socket;
    action(socket);
  });
}

template <typename Action>
void TapPort::try_with_interface(Action action) {
  try {
    with_interface(action);
  } catch (const Error&) {
    // update() meets the same shortage or loss, and reports it.
    interface_timer_.schedule(std::chrono::steady_clock::now() + kRetryPause);
  }
}

void TapPort::set_mtu(size_t mtu) {
  wanted_mtu_ = mtu;
  try_with_interface([&](RouteSocket& socket) { write_mtu(socket); });
}

void TapPort::write_mtu(RouteSocket& socket) {
  if (!wanted_mtu_) return;
  const int index = look_up(socket, device_.name()).index;
  warn_if_refused([&] { socket.change_interface(index, {.mtu = wanted_mtu_}); });
  wanted_mtu_.reset();
}

void TapPort::set_addresses(const std::vector<IpPrefix>& addresses) {
  const NamespaceVisit visit(device_.network_namespace());
  RouteSocket socket;
  const InterfaceInfo info = look_up(socket, device_.name());
  std::vector<IpPrefix> added;
  try {
    for (const IpPrefix& prefix : addresses) {
      // restore_addresses() sees to the others.
      if (!had_ipv6_ && prefix.address.is_v6()) continue;
      if (socket.add_address(index_, prefix)) added.push_back(prefix);
    }
  } catch (const Error&) {
    for (const IpPrefix& prefix : added) remove_only(socket, info, prefix);
    throw;
  }
  for (const IpPrefix& prefix : config_.addresses) {
    if (std::ranges::count(addresses, prefix) == 0) remove_only(socket, info, prefix);
  }
  config_.addresses = addresses;
  // An IPv6 address can take a new prefix length only now that the old one has gone.
  if (had_ipv6_) restore_addresses(socket);
}

std::optional<IpAddress> TapPort::neighbour_at(const Mac& mac) {
  std::optional<IpAddress> found;
  try_with_interface([&](RouteSocket& socket) { found = socket.neighbour_at(index_, mac); });
  return found;
}

std::map<Mac, size_t> TapPort::mtus_beyond() {
  if (master_ == 0) return mtus_beyond_ = {};
  try_with_interface([&](RouteSocket& socket) {
    mtus_beyond_ = socket.mtus_beyond({.index = index_, .master = master_});
  });
  return mtus_beyond_;
}

uint64_t TapPort::host_queue_drops() {
  try_with_interface(
      [&](RouteSocket& socket) { host_queue_drops_ = look_up(socket, device_.name()).tx_dropped; });
  return host_queue_drops_;
}

void TapPort::note_membership_report() {
  membership_timer_.schedule(memberships_read_at_ + kMembershipPause);
}

std::vector<Front::Watch> TapPort::watches() const {
  return {{device_.descriptor(), EPOLLIN | EPOLLET}, {notices_.descriptor(), EPOLLIN}};
}

void TapPort::take_event(const Watch& happened) {
  if (happened.descriptor == notices_.descriptor()) return catch_up();
  if ((happened.events & EPOLLERR) != 0) look_again();
  device_.note_readable();
}

void TapPort::catch_up() {
  const Notices notices = notices_.take_notices_about(index_, config_.mac, master_);
  if (notices.ipv6_was_off) had_ipv6_ = false;
  if (notices.may_concern_interface) look_again();
}

TimePoint TapPort::prepare_to_sleep(TimePoint /*now*/) {
  return std::min({interface_timer_.deadline(), membership_timer_.deadline(), gro_timer_.deadline(),
                   takeover_ends_at_});
}

void TapPort::update(Link& link, TimePoint now) {
  if (now >= takeover_ends_at_) set_carrier(false);
  when_due(gro_timer_, now, [&] { check_gro(link, now); });
  when_due(interface_timer_, now, [&] { read_interface(link, now); });
  if (alias_ != link.address()) write_alias(link.address());
  when_due(membership_timer_, now, [&] { read_groups(link, now); });
}

// The kernel sends no notice of a new gro_max_size, nor of an XDP program attached by a BPF link.
void TapPort::check_gro(const Link& link, TimePoint now) {
  if (!link.host().is_up) return;
  with_interface([&](RouteSocket& socket) {
    const auto info = socket.find_interface(device_.name());
    if (!info || read_gro_policy(socket.descriptor(), *info) != link.host().gro) look_again();
  });
  gro_timer_.schedule(now + kUnannouncedChangeCheck);
}

void TapPort::write_alias(const LinkAddress& address) {
  with_interface([&](RouteSocket& socket) {
    const InterfaceInfo info = look_up(socket, device_.name());
    if (is_our_alias(info.alias))
      socket.change_interface(info.index, {.alias = to_string(address)});
  });
  alias_ = address;
}

void TapPort::read_groups(Link& link, TimePoint now) {
  memberships_read_at_ = now;
  const NamespaceVisit visit(device_.network_namespace());
  Memberships memberships = read_memberships(index_);
  if (memberships.has_upper_listeners != has_upper_listeners_) look_again();
  has_upper_listeners_ = memberships.has_upper_listeners;
  link.set_host_groups(std::move(memberships.groups));
  if (link.host().is_up) membership_timer_.schedule(now + kUnannouncedChangeCheck);
}

// Each step notes that it is done only once it is, since a shortage may end this at any of them.
void TapPort::read_interface(Link& link, TimePoint now) {
  const NetworkNamespace where = device_.network_namespace();
  if (place_.namespace_inode != where.inode()) {
    if (where.inode() != NetworkNamespace::current().inode()) notices_.listen_to(where);
    place_.namespace_inode = where.inode();
    // Its addresses stayed behind, and those of the command line were meant for that place.
    config_.addresses.clear();
  }
  place_.name = device_.name();

  std::optional<HostState> state;
  with_interface([&](RouteSocket& socket) {
    write_mtu(socket);
    const auto info = socket.find_interface(place_.name);
    if (!info) return;
    index_ = info->index;
    config_.mac = info->mac;
    const bool has_ipv6 = info->is_up && info->mtu >= kSmallestIpv6Mtu;
    if (has_ipv6 && !had_ipv6_) warn_if_refused([&] { restore_addresses(socket); });
    had_ipv6_ = has_ipv6;
    // Peers' reports go to groups that we are not in, so a snooping bridge never hears of them.
    if (info->master != master_ && info->master != 0 && !info->has_chosen_multicast_router) {
      warn_if_refused([&] { socket.make_multicast_router_port(index_); });
    }
    master_ = info->master;
    state = {.is_up = info->is_up,
             .mtu = info->mtu,
             .mac = info->mac,
             .gro = read_gro_policy(socket.descriptor(), *info),
             .needs_snooping =
                 info->master != 0 || has_upper_listeners_ || socket.has_further_macs(*info),
             .is_bridge_port = info->master != 0,
             .guest_mtu = config_.guest_mtu};
    std::vector<IpPrefix> prefixes = socket.usable_addresses(index_);
    std::ranges::transform(prefixes, std::back_inserter(state->addresses), &IpPrefix::address);
    // Before, a subnet's first address was a broadcast address.
    if (is_linux_at_least("5.14")) state->subnets = std::move(prefixes);
  });
  // Renamed or moved in the meantime.
  if (!state) return interface_timer_.schedule(now + kRetryPause);
  link.set_host(*state, now);
  membership_timer_.schedule(now);
  // It falls due with the next look at the groups, so one wake-up serves both.
  gro_timer_ = {};
  gro_timer_.schedule(now + kUnannouncedChangeCheck);
}

// The kernel keeps IPv4 addresses while an interface is down or has a small MTU, but forgets IPv6
// ones.
void TapPort::restore_addresses(RouteSocket& socket) const {
  for (const IpPrefix& prefix : config_.addresses) {
    if (prefix.address.is_v6()) socket.add_address(index_, prefix);
  }
}

}  // namespace ipoib
