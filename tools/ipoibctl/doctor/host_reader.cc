#include "tools/ipoibctl/doctor/host_reader.h"

#include <linux/if_link.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <netlink/msg.h>

#include "netif/host/tap/memberships.h"
#include "netif/host/tap/netlink_attribute.h"
#include "netif/host/tap/route_socket.h"

namespace ipoib::doctor {
namespace {

bool has_link_monitor(nlattr* bond) {
  const auto is_set = [bond](int type) {
    return value_in<uint32_t>(nested(bond, type)).value_or(0) != 0;
  };
  // IFLA_BOND_NS_IP6_TARGET, which headers before Linux 5.18 lack.
  constexpr int kIpv6Targets = 31;
  const bool has_target =
      nested(bond, IFLA_BOND_ARP_IP_TARGET) != nullptr || nested(bond, kIpv6Targets) != nullptr;
  return is_set(IFLA_BOND_MIIMON) || (is_set(IFLA_BOND_ARP_INTERVAL) && has_target);
}

HostLink parse_link(nlmsghdr& message) {
  const auto find = [&](int type) { return nlmsg_find_attr(&message, sizeof(ifinfomsg), type); };
  const auto byte_in = [](nlattr* data, int type) {
    return value_in<uint8_t>(nested(data, type)).value_or(0);
  };
  const InterfaceInfo info = InterfaceInfo::parse(message);
  HostLink link{
      .index = info.index,
      .name = info.name,
      .kind = info.kind,
      .is_infiniband = static_cast<ifinfomsg*>(nlmsg_data(&message))->ifi_type == ARPHRD_INFINIBAND,
      .is_up = info.is_up,
      .mtu = info.mtu,
      .master = info.master,
      .parent =
          find(IFLA_LINK_NETNSID) == nullptr ? value_in<int>(find(IFLA_LINK)).value_or(0) : 0};

  nlattr* details = find(IFLA_LINKINFO);
  if (link.is_bond()) {
    link.bond_mode = byte_in(nested(details, IFLA_INFO_DATA), IFLA_BOND_MODE);
    link.has_link_monitor = has_link_monitor(nested(details, IFLA_INFO_DATA));
  }
  const nlattr* master_kind = nested(details, IFLA_INFO_SLAVE_KIND);
  if (master_kind == nullptr) return link;
  nlattr* membership = nested(details, IFLA_INFO_SLAVE_DATA);
  if (nla_strcmp(master_kind, "bond") == 0) {
    link.slave_link = byte_in(membership, IFLA_BOND_SLAVE_MII_STATUS);
    link.is_backup = info.is_backup;
  } else if (nla_strcmp(master_kind, "bridge") == 0) {
    link.port_state = byte_in(membership, IFLA_BRPORT_STATE);
  }
  return link;
}

// No list of another namespace's devices is open to every user. But a macvlan adds its MAC to its
// parent's, and an ipvlan its multicast groups.
bool has_upper_devices(RouteSocket& socket, const HostLink& link) {
  const auto info = socket.find_interface(link.name);
  return (info && !socket.further_macs(*info).empty()) ||
         read_memberships(link.index).has_upper_listeners;
}

int port_that_leads_to(RouteSocket& socket, const HostLink& bridge, const IpAddress& peer) {
  const auto neighbours = socket.neighbours(bridge.index);
  const auto neighbour =
      std::ranges::find(neighbours, std::optional(peer), &NeighbourEntry::address);
  if (neighbour == neighbours.end() || !neighbour->mac) return 0;
  for (const NeighbourEntry& entry : socket.forwarding_entries(0, bridge.index)) {
    if (entry.master == bridge.index && entry.mac == neighbour->mac) return entry.index;
  }
  return 0;
}

}  // namespace

HostLinks read_host_links() {
  RouteSocket socket;
  std::vector<HostLink> links = socket.interfaces(parse_link);
  for (const InterfaceAddress& each : socket.addresses()) {
    const auto link = std::ranges::find(links, each.index, &HostLink::index);
    if (link != links.end() && !is_link_local(each.prefix.address))
      link->addresses.push_back(each.prefix);
  }
  std::ranges::sort(links, {}, &HostLink::name);
  return HostLinks(std::move(links));
}

RouteFacts read_route_facts(const HostLink& top, const IpAddress& peer) {
  RouteSocket socket;
  return {.route = socket.route_to(peer, is_link_local(peer) ? top.index : 0),
          .has_upper_devices = has_upper_devices(socket, top),
          .bridge_port = top.is_bridge() ? port_that_leads_to(socket, top, peer) : 0};
}

}  // namespace ipoib::doctor
