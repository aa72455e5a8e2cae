#include "netif/tap/tap_port.h"

#include <sys/epoll.h>
#include <sys/utsname.h>

#include <cstring>
#include <fstream>

#include "datapath/base/error.h"
#include "datapath/base/log.h"
#include "netif/tap/memberships.h"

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

int index_of(RouteSocket& socket, const std::string& name) {
  const auto info = socket.find_interface(name);
  if (!info) throw Error("the interface was renamed or moved while it was being read");
  return info->index;
}

// Linux takes them since 6.2, but until 6.9 a run that is bound for a VXLAN or Geneve socket is
// lost.
bool kernel_takes_udp_runs() {
  utsname system{};
  return ::uname(&system) == 0 && ::strverscmp(system.release, "6.9") >= 0;
}

bool forwards_ipv6(const std::string& name) {
  int value = 0;
  std::ifstream("/proc/sys/net/ipv6/conf/" + name + "/forwarding") >> value;
  return value != 0;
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
    home.change_interface(index_of(home, device_.name()),
                          {.name = fmt::format("ipoib-{}", ::getpid()), .move_to = &destination});
    change.name = config_.name;
  }

  const NamespaceVisit visit(destination);
  RouteSocket socket;
  if (change.name && socket.find_interface(config_.name)) throw_name_taken(config_.name);
  index_ = index_of(socket, device_.name());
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
  index_ = index_of(socket, place_.name);
  socket.change_interface(index_, {.mtu = config_.mtu});
  const auto info = socket.find_interface(place_.name);
  had_ipv6_ = info && info->is_up && info->mtu >= kSmallestIpv6Mtu;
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
bool TapPort::with_interface(Action action) {
  const NetworkNamespace where = device_.network_namespace();
  try {
    const NamespaceVisit visit(where);
    RouteSocket socket;
    action(socket);
    return true;
  } catch (const Error& error) {
    log::warning("{}", error.what());
    return false;
  }
}

void TapPort::set_mtu(size_t mtu) {
  with_interface([&](RouteSocket& socket) {
    socket.change_interface(index_of(socket, device_.name()), {.mtu = mtu});
  });
}

void TapPort::set_addresses(const std::vector<IpPrefix>& addresses) {
  const NamespaceVisit visit(device_.network_namespace());
  RouteSocket socket;
  const auto remove_all_but = [&](const auto& candidates, const auto& kept) {
    for (const IpPrefix& prefix : candidates) {
      if (std::ranges::count(kept, prefix) == 0) socket.remove_address(index_, prefix);
    }
  };
  socket.change_interface(index_, {.promotes_secondaries = true});
  try {
    for (const IpPrefix& prefix : addresses) {
      // restore_addresses() sees to the others.
      if (had_ipv6_ || !prefix.address.is_v6()) socket.add_address(index_, prefix);
    }
  } catch (const Error&) {
    remove_all_but(addresses, config_.addresses);
    throw;
  }
  remove_all_but(config_.addresses, addresses);
  config_.addresses = addresses;
}

std::optional<IpAddress> TapPort::neighbour_at(const Mac& mac) {
  std::optional<IpAddress> found;
  with_interface([&](RouteSocket& socket) { found = socket.neighbour_at(index_, mac); });
  return found;
}

std::map<Mac, size_t> TapPort::mtus_beyond() {
  std::map<Mac, size_t> mtus;
  if (master_ == 0) return mtus;
  with_interface([&](RouteSocket& socket) {
    mtus = socket.mtus_beyond({.index = index_, .master = master_});
  });
  return mtus;
}

uint64_t TapPort::host_queue_drops() {
  std::optional<InterfaceInfo> info;
  with_interface([&](RouteSocket& socket) { info = socket.find_interface(device_.name()); });
  return info ? info->tx_dropped : 0;
}

void TapPort::note_membership_report() {
  membership_alarm_.ring_by(memberships_read_at_ + kMembershipPause);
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
  return std::min({interface_alarm_.deadline(), membership_alarm_.deadline(), takeover_ends_at_});
}

void TapPort::update(Link& link, TimePoint now) {
  if (now >= takeover_ends_at_) set_carrier(false);
  if (interface_alarm_.take(now)) read_interface(link, now);
  if (alias_ != link.address()) {
    alias_ = link.address();
    with_interface([&](RouteSocket& socket) {
      socket.change_interface(index_of(socket, device_.name()), {.alias = to_string(*alias_)});
    });
  }
  if (membership_alarm_.take(now)) {
    memberships_read_at_ = now;
    if (link.host().is_up) membership_alarm_.ring_by(now + kMembershipCheck);
    const NamespaceVisit visit(device_.network_namespace());
    link.set_host_groups(read_memberships(index_));
  }
}

void TapPort::read_interface(Link& link, TimePoint now) {
  const NetworkNamespace where = device_.network_namespace();
  if (std::exchange(place_.namespace_inode, where.inode()) != where.inode()) {
    if (where.inode() != NetworkNamespace::current().inode()) notices_.listen_to(where);
    // Its addresses stayed behind, and those of the command line were meant for that place.
    config_.addresses.clear();
  }
  place_.name = device_.name();

  std::optional<HostState> state;
  with_interface([&](RouteSocket& socket) {
    const auto info = socket.find_interface(place_.name);
    if (!info) return;
    index_ = info->index;
    config_.mac = info->mac;
    const bool has_ipv6 = info->is_up && info->mtu >= kSmallestIpv6Mtu;
    if (!std::exchange(had_ipv6_, has_ipv6) && has_ipv6) restore_addresses(socket);
    state = {info->is_up, info->mtu, info->mac, socket.usable_addresses(index_),
             forwards_ipv6(place_.name)};
    state->has_unlisted_users = info->master != 0 || socket.has_further_macs(*info);
    state->is_bridge_port = info->master != 0;
    state->gro.merges_udp = kernel_takes_udp_runs();
    state->guest_mtu = config_.guest_mtu;
    // Peers' reports go to groups that we are not in, so a snooping bridge never hears of them.
    if (std::exchange(master_, info->master) != info->master && master_ != 0) {
      socket.make_multicast_router_port(index_);
    }
  });
  // Renamed or moved in the meantime.
  if (!state) return interface_alarm_.ring_by(now + kRetryPause);
  link.set_host(*state, now);
  membership_alarm_.ring_by(now);
}

// The kernel keeps IPv4 addresses while an interface is down or has a small MTU, but forgets IPv6
// ones.
void TapPort::restore_addresses(RouteSocket& socket) const {
  for (const IpPrefix& prefix : config_.addresses) {
    if (prefix.address.is_v6()) socket.add_address(index_, prefix);
  }
}

}  // namespace ipoib
