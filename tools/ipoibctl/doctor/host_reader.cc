#include "tools/ipoibctl/doctor/host_reader.h"

#include <fmt/format.h>
#include <linux/if_link.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>

#include <memory>

#include "datapath/base/error.h"
#include "datapath/os/netlink.h"
#include "netif/host/tap/memberships.h"
#include "netif/host/tap/netlink_attribute.h"
#include "netif/host/tap/route_socket.h"

namespace ipoib::doctor {
namespace {

// One request to routing netlink, on a socket of its own.
class Request {
 public:
  template <typename Header>
  Request(int type, int flags, Header header)
      : message_(nlmsg_alloc_simple(type, flags), nlmsg_free) {
    check(socket_ && message_ ? nl_connect(socket_.get(), NETLINK_ROUTE) : -NLE_NOMEM);
    check(nlmsg_append(message_.get(), &header, sizeof header, NLMSG_ALIGNTO));
  }

  void add(int type, const void* value, size_t size) {
    check(nla_put(message_.get(), type, static_cast<int>(size), value));
  }
  // Returns libnl's result.
  int send(NetlinkVisitor visit, bool* was_interrupted = nullptr) {
    return netlink_query(socket_.get(), message_.get(), std::move(visit), was_interrupted);
  }

  static void check(int result) {
    if (result >= 0) return;
    throw Error(fmt::format("cannot ask the kernel about its network: {}; try ip address",
                            nl_geterror(result)));
  }

 private:
  std::unique_ptr<nl_sock, void (*)(nl_sock*)> socket_{nl_socket_alloc(), nl_socket_free};
  std::unique_ptr<nl_msg, void (*)(nl_msg*)> message_;
};

template <typename Header, typename Entry>
std::vector<Entry> dump(int type, Entry (*parse)(nlmsghdr&)) {
  std::vector<Entry> entries;
  const auto add = [&](nlmsghdr& message) { entries.push_back(parse(message)); };
  for (bool is_due = true; std::exchange(is_due, false);) {
    entries.clear();
    Request::check(Request(type, NLM_F_DUMP, Header{}).send(add, &is_due));
  }
  return entries;
}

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

struct AddressEntry {
  unsigned index;
  std::optional<IpAddress> address;
  unsigned length;
};

AddressEntry parse_address(nlmsghdr& message) {
  const auto find = [&](int type) { return nlmsg_find_attr(&message, sizeof(ifaddrmsg), type); };
  const auto& header = *static_cast<const ifaddrmsg*>(nlmsg_data(&message));
  const nlattr* own = find(IFA_LOCAL) != nullptr ? find(IFA_LOCAL) : find(IFA_ADDRESS);
  return {header.ifa_index, address_in(own, header.ifa_family), header.ifa_prefixlen};
}

KernelRoute parse_route(nlmsghdr& message) {
  const auto find = [&](int type) { return nlmsg_find_attr(&message, sizeof(rtmsg), type); };
  return {.interface = value_in<int>(find(RTA_OIF)).value_or(0),
          .has_gateway = find(RTA_GATEWAY) != nullptr || find(RTA_VIA) != nullptr,
          .is_local = static_cast<rtmsg*>(nlmsg_data(&message))->rtm_type == RTN_LOCAL};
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
  std::vector<HostLink> links = dump<ifinfomsg>(RTM_GETLINK, parse_link);
  for (const auto& [index, address, length] : dump<ifaddrmsg>(RTM_GETADDR, parse_address)) {
    if (!address || address->is_multicast() || is_link_local(*address)) continue;
    const auto link = std::ranges::find(links, static_cast<int>(index), &HostLink::index);
    if (link != links.end()) link->addresses.push_back({*address, length});
  }
  std::ranges::sort(links, {}, &HostLink::name);
  return HostLinks(std::move(links));
}

KernelRoute read_route(const IpAddress& peer, int scope) {
  const Bytes address = peer.bytes();
  rtmsg header{};
  header.rtm_family = peer.is_v6() ? AF_INET6 : AF_INET;
  header.rtm_dst_len = static_cast<uint8_t>(8 * address.size());
  Request request(RTM_GETROUTE, 0, header);
  request.add(RTA_DST, address.data(), address.size());
  request.add(RTA_OIF, &scope, sizeof scope);
  KernelRoute route;
  const int result = request.send([&](nlmsghdr& message) { route = parse_route(message); });
  // The kernel answers with an error where there is no route, so most errors mean only that.
  if (result == -NLE_NOMEM) Request::check(result);
  return route;
}

RouteFacts read_route_facts(const HostLink& top, const IpAddress& peer) {
  RouteSocket socket;
  return {.route = read_route(peer, is_link_local(peer) ? top.index : 0),
          .has_upper_devices = has_upper_devices(socket, top),
          .bridge_port = top.is_bridge() ? port_that_leads_to(socket, top, peer) : 0};
}

}  // namespace ipoib::doctor
