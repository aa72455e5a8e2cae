#include "netif/host/tap/helper/tap_setup.h"

#include <fmt/format.h>

#include <thread>

#include "netif/host/tap/helper/qdiscs.h"

namespace ipoib::helper {
namespace {

InterfaceInfo look_up(RouteSocket& socket, const std::string& name) {
  const auto info = socket.find_interface(name);
  if (!info) throw InterfaceMoved();
  return *info;
}

// A killed daemon's TAP lasts until its helper has ended too, which takes a moment.
void await_free_name(const std::string& name, const NetworkNamespace& place) {
  constexpr int kAttempts = 50;
  const NamespaceVisit visit(place);
  RouteSocket socket;
  for (int attempt = 1; const auto holder = socket.find_interface(name); ++attempt) {
    if (attempt == kAttempts || !is_our_alias(holder->alias)) throw_name_taken(name);
    std::this_thread::sleep_for(10ms);
  }
}

// A persistent TAP with our user as its only owner and with our frame format. NetworkManager makes
// one from its profile whenever the interface is missing.
std::optional<TapInfo> find_placeholder(const std::string& name) {
  const auto tap = RouteSocket().find_interface(name).value_or(InterfaceInfo{}).tap;
  const bool is_placeholder = tap && tap->is_persistent && tap->has_our_framing &&
                              tap->owner == ::geteuid() && !tap->has_group;
  return is_placeholder ? tap : std::nullopt;
}

// Makes the TAP in our own namespace, or takes over its placeholder.
std::vector<TapDevice> claim_name(const std::string& name, size_t queues, size_t rings) {
  const auto placeholder = find_placeholder(name);
  if (!placeholder || placeholder->open_descriptors != 0) {
    await_free_name(name, NetworkNamespace::current());
    return TapDevice::create(name, queues, rings);
  }
  const bool is_multi_queue = queues * rings > 1;
  if (placeholder->is_multi_queue != is_multi_queue) {
    throw Error(fmt::format(
        "a TAP named {} exists already, and cannot be taken over; make it with multi-queue {}",
        name, is_multi_queue ? "on" : "off"));
  }
  std::vector<TapDevice> taken = TapDevice::attach(name, queues, rings);
  if (is_multi_queue) {
    // Another process may have opened it meanwhile.
    const auto now = find_placeholder(name);
    if (!now || now->open_descriptors != TapDevice::descriptors_of(taken).size())
      throw_name_taken(name);
  }
  taken.front().end_persistence();
  return taken;
}

// A subnet's first IPv4 address takes the others with it, unless the interface promotes them.
void remove_only(TapVisit& tap, const IpPrefix& prefix) {
  const int index = tap.info.index;
  if (prefix.address.is_v6() || tap.info.promotes_secondaries)
    return tap.socket.remove_address(index, prefix);
  tap.socket.change_interface(index, {.promotes_secondaries = true});
  try {
    tap.socket.remove_address(index, prefix);
  } catch (const Error&) {
    tap.socket.change_interface(index, {.promotes_secondaries = false});
    throw;
  }
  tap.socket.change_interface(index, {.promotes_secondaries = false});
}

}  // namespace

// A TAP keeps alive the namespace that it was opened in. So one for another namespace is made here,
// under a temporary name, and moved.
std::vector<TapDevice> create_tap(const FrontConfig& config, size_t rings,
                                  const NetworkNamespace& destination) {
  const bool stays = destination.inode() == NetworkNamespace::current().inode();
  std::vector<TapDevice> queues = stays ? claim_name(config.name, config.queues, rings)
                                        : TapDevice::create("ipoib-new%d", config.queues, rings);

  InterfaceChange change{
      .mac = config.mac,
      .mtu = config.mtu,
      .queue_length = queues.front().pushes_back() ? kPushingRingLength : kDroppingRingLength};
  if (!stays) {
    await_free_name(config.name, destination);
    TapVisit home(queues.front());
    // Under a name that no other daemon can be using over there.
    home.socket.change_interface(
        home.info.index, {.name = fmt::format("ipoib-{}", ::getpid()), .move_to = &destination});
    change.name = config.name;
  }
  TapVisit tap(queues.front());
  tap.socket.change_interface(tap.info.index, change);
  try {
    if (queues.front().pushes_back() && config.queues * rings > 1)
      prepare_qdiscs(tap.socket, tap.info.index);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): TapMonitor tries again, and warns.
  }
  tap.socket.change_interface(tap.info.index, {.brings_up = true});
  for (const IpPrefix& prefix : config.addresses) tap.socket.add_address(tap.info.index, prefix);
  return queues;
}

TapVisit::TapVisit(const TapDevice& device)
    : place(device.network_namespace()), visit(place), info(look_up(socket, device.name())) {
  // Otherwise `info` may be of another interface, which has taken the name.
  if (device.name() != info.name || device.network_namespace().inode() != place.inode())
    throw InterfaceMoved();
}

bool takes_ipv6(const InterfaceInfo& interface) {
  return interface.is_up && interface.mtu >= kSmallestIpv6Mtu;
}

void add_ipv6_addresses(TapVisit& tap, const std::vector<IpPrefix>& addresses) {
  for (const IpPrefix& prefix : addresses) {
    if (prefix.address.is_v6()) tap.socket.add_address(tap.info.index, prefix);
  }
}

void replace_addresses(TapVisit& tap, const std::vector<IpPrefix>& old,
                       const std::vector<IpPrefix>& wanted) {
  std::vector<IpPrefix> added;
  try {
    for (const IpPrefix& prefix : wanted) {
      if (prefix.address.is_v6() && !takes_ipv6(tap.info)) continue;
      if (tap.socket.add_address(tap.info.index, prefix)) added.push_back(prefix);
    }
  } catch (const Error&) {
    for (const IpPrefix& prefix : added) remove_only(tap, prefix);
    throw;
  }
  for (const IpPrefix& prefix : old) {
    if (std::ranges::count(wanted, prefix) == 0) remove_only(tap, prefix);
  }
  // An IPv6 address can take a new prefix length only now that the old one has gone.
  if (takes_ipv6(tap.info)) add_ipv6_addresses(tap, wanted);
}

bool is_our_alias(std::string_view alias) {
  return alias.size() == to_string(LinkAddress{}).size() &&
         alias.find_first_not_of("0123456789abcdef:") == std::string_view::npos;
}

}  // namespace ipoib::helper
