#include "netif/host/tap/route_socket.h"

#include <fmt/format.h>
#include <linux/if.h>
#include <linux/ip.h>
#include <linux/neighbour.h>
#include <linux/net_namespace.h>
#include <linux/pkt_sched.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/inet.h>

#include <cerrno>
#include <cstring>

#include "datapath/base/error.h"
#include "datapath/os/netlink.h"
#include "netif/host/steering_table.h"
#include "netif/host/tap/netlink_attribute.h"

namespace ipoib {
namespace {

template <auto kRelease, typename T>
auto own(T* object) {
  if (object == nullptr) throw_system_error(ENOMEM, "make a netlink message");
  const auto release = [](T* owned) { kRelease(owned); };
  return std::unique_ptr<T, decltype(release)>(object);
}

void check(int result, std::string_view action, std::string_view remedy = {}) {
  if (result == -NLE_NOMEM) throw_system_error(ENOMEM, action);
  if (result >= 0) return;
  throw Error(fmt::format("cannot {}: {}{}{}", action, nl_geterror(result),
                          remedy.empty() ? "" : "; ", remedy));
}

uint8_t family_of(const IpAddress& address) { return address.is_v6() ? AF_INET6 : AF_INET; }

int put_address(nl_msg& request, int type, const IpAddress& address) {
  return nla_put(&request, type, static_cast<int>(address.bytes().size()), address.bytes().data());
}

auto to_netlink(int family, Bytes bytes) {
  return own<nl_addr_put>(nl_addr_build(family, bytes.data(), bytes.size()));
}

auto to_netlink(int index, const IpPrefix& prefix) {
  const auto local = to_netlink(family_of(prefix.address), prefix.address.bytes());
  nl_addr_set_prefixlen(local.get(), static_cast<int>(prefix.length));
  auto address = own<rtnl_addr_put>(rtnl_addr_alloc());
  rtnl_addr_set_ifindex(address.get(), index);
  rtnl_addr_set_local(address.get(), local.get());
  return address;
}

template <typename Header>
auto make_request(int type, int flags, Header header) {
  auto request = own<nlmsg_free>(nlmsg_alloc_simple(type, flags));
  check(nlmsg_append(request.get(), &header, sizeof header, NLMSG_ALIGNTO),
        "make a netlink message");
  return request;
}

ifinfomsg link_header(uint8_t family, int index = 0) {
  ifinfomsg header{};
  header.ifi_family = family;
  header.ifi_index = index;
  return header;
}

tcmsg qdisc_header(int index, const Qdisc& qdisc) {
  tcmsg header{};
  header.tcm_ifindex = index;
  header.tcm_handle = qdisc.handle;
  header.tcm_parent = qdisc.parent;
  return header;
}

}  // namespace

RouteSocket::RouteSocket() : socket_(nl_socket_alloc(), nl_socket_free) {
  constexpr std::string_view kAction = "open a netlink socket";
  if (!socket_) throw_system_error(ENOMEM, kAction);
  errno = 0;
  const int result = nl_connect(socket_.get(), NETLINK_ROUTE);
  // libnl has no code for a lack of descriptors.
  if (result < 0 && is_shortage(errno)) throw_system_error(errno, kAction);
  check(result, kAction);
}

std::optional<InterfaceInfo> RouteSocket::find_interface(const std::string& name) {
  return look_up(0, name.c_str());
}

std::optional<InterfaceInfo> RouteSocket::find_interface(int index) {
  return look_up(index, nullptr);
}

std::optional<InterfaceInfo> RouteSocket::look_up(int index, const char* name) {
  constexpr std::string_view kAction = "look up the interface";
  nl_msg* request = nullptr;
  check(rtnl_link_build_get_request(index, name, &request), kAction);
  std::optional<InterfaceInfo> info;
  const int result =
      netlink_query(socket_.get(), own<nlmsg_free>(request).get(),
                    [&](nlmsghdr& message) { info = InterfaceInfo::parse(message); });
  if (result == -NLE_NODEV || result == -NLE_OBJ_NOTFOUND) return std::nullopt;
  check(result, kAction);
  check(nl_wait_for_ack(socket_.get()), kAction);
  return info;
}

bool RouteSocket::visit_interfaces(NetlinkVisitor visit) {
  bool was_interrupted = false;
  const auto request = make_request(RTM_GETLINK, NLM_F_DUMP, ifinfomsg{});
  check(netlink_query(socket_.get(), request.get(), std::move(visit), &was_interrupted),
        "list the interfaces");
  return !was_interrupted;
}

void RouteSocket::change_interface(int index, const InterfaceChange& change) {
  const auto link = own<rtnl_link_put>(rtnl_link_alloc());
  const auto wanted = own<rtnl_link_put>(rtnl_link_alloc());
  rtnl_link_set_ifindex(link.get(), index);
  if (change.name) rtnl_link_set_name(wanted.get(), change.name->c_str());
  if (change.mac) rtnl_link_set_addr(wanted.get(), to_netlink(AF_LLC, change.mac->bytes).get());
  if (change.mtu) rtnl_link_set_mtu(wanted.get(), static_cast<unsigned>(*change.mtu));
  if (change.queue_length) rtnl_link_set_txqlen(wanted.get(), *change.queue_length);
  if (change.alias) rtnl_link_set_ifalias(wanted.get(), change.alias->c_str());
  if (change.brings_up) rtnl_link_set_flags(wanted.get(), IFF_UP);
  if (change.promotes_secondaries) {
    check(rtnl_link_inet_set_conf(wanted.get(), IPV4_DEVCONF_PROMOTE_SECONDARIES,
                                  *change.promotes_secondaries ? 1 : 0),
          "configure the interface");
  }
  if (change.move_to != nullptr) rtnl_link_set_ns_fd(wanted.get(), change.move_to->descriptor());
  check(rtnl_link_change(socket_.get(), link.get(), wanted.get(), 0), "configure the interface");
}

bool RouteSocket::add_address(int index, const IpPrefix& prefix) {
  const bool is_v6 = prefix.address.is_v6();
  const auto address = to_netlink(index, prefix);
  if (is_v6) rtnl_addr_set_flags(address.get(), IFA_F_NODAD);

  const int result = rtnl_addr_add(socket_.get(), address.get(), NLM_F_EXCL);
  if (result == -NLE_EXIST) return false;
  check(result, "add the address " + to_string(prefix), is_v6 ? "check that IPv6 is enabled" : "");
  return true;
}

void RouteSocket::remove_address(int index, const IpPrefix& prefix) {
  const int result = rtnl_addr_delete(socket_.get(), to_netlink(index, prefix).get(), 0);
  // The second is for an interface with no IPv6 at all.
  if (result != -NLE_NOADDR && result != -NLE_OBJ_NOTFOUND) {
    check(result, "remove the address " + to_string(prefix));
  }
}

std::vector<InterfaceAddress> RouteSocket::addresses() {
  std::vector<InterfaceAddress> all;
  const auto add = [&](nlmsghdr& message) {
    const auto& header = *static_cast<const ifaddrmsg*>(nlmsg_data(&message));
    // IPv6 has IFA_LOCAL only where IFA_ADDRESS is a peer's.
    const nlattr* local = nlmsg_find_attr(&message, sizeof header, IFA_LOCAL);
    if (local == nullptr) local = nlmsg_find_attr(&message, sizeof header, IFA_ADDRESS);
    const auto ip = address_in(local, header.ifa_family);
    if (!ip || ip->is_multicast()) return;
    all.push_back({.index = static_cast<int>(header.ifa_index),
                   .prefix = {*ip, header.ifa_prefixlen},
                   .is_usable = (header.ifa_flags & (IFA_F_TENTATIVE | IFA_F_DADFAILED)) == 0});
  };
  for (bool is_due = true; std::exchange(is_due, false);) {
    all.clear();
    const auto request = make_request(RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{});
    check(netlink_query(socket_.get(), request.get(), add, &is_due),
          "read the interface's addresses");
  }
  return all;
}

std::vector<IpPrefix> RouteSocket::usable_addresses(int index) {
  std::vector<IpPrefix> usable;
  for (const InterfaceAddress& address : addresses()) {
    if (address.is_usable && (index == 0 || address.index == index))
      usable.push_back(address.prefix);
  }
  return usable;
}

std::vector<NeighbourEntry> RouteSocket::neighbours(int index) {
  constexpr std::string_view kAction = "read the interface's neighbours";
  const auto request = make_request(RTM_GETNEIGH, NLM_F_DUMP, ndmsg{});
  check(nla_put_s32(request.get(), NDA_IFINDEX, index), kAction);
  std::vector<NeighbourEntry> entries;
  const auto add = [&](nlmsghdr& message) { entries.push_back(NeighbourEntry::parse(message)); };
  check(netlink_query(socket_.get(), request.get(), add), kAction);
  return entries;
}

void RouteSocket::flush_neighbours(int index) {
  constexpr std::string_view kAction = "flush the kernel's neighbours";
  for (const NeighbourEntry& entry : neighbours(index)) {
    if (!entry.address || entry.is_configured) continue;
    ndmsg header{};
    header.ndm_family = family_of(*entry.address);
    header.ndm_ifindex = index;
    auto request = make_request(RTM_DELNEIGH, 0, header);
    check(put_address(*request, NDA_DST, *entry.address), kAction);
    const int result = nl_send_sync(socket_.get(), request.release());
    // It may have expired meanwhile.
    if (result != -NLE_OBJ_NOTFOUND) check(result, kAction, result == -NLE_PERM ? "try sudo" : "");
  }
}

KernelRoute RouteSocket::route_to(const IpAddress& destination, int scope) {
  constexpr std::string_view kAction = "look up the route";
  rtmsg header{};
  header.rtm_family = family_of(destination);
  header.rtm_dst_len = static_cast<uint8_t>(8 * destination.bytes().size());
  const auto request = make_request(RTM_GETROUTE, 0, header);
  check(put_address(*request, RTA_DST, destination), kAction);
  check(nla_put_s32(request.get(), RTA_OIF, scope), kAction);
  KernelRoute route;
  const int result = netlink_query(socket_.get(), request.get(), [&](nlmsghdr& message) {
    const auto find = [&](int type) { return nlmsg_find_attr(&message, sizeof header, type); };
    route = {.interface = value_in<int>(find(RTA_OIF)).value_or(0),
             .has_gateway = find(RTA_GATEWAY) != nullptr || find(RTA_VIA) != nullptr,
             .is_local = static_cast<rtmsg*>(nlmsg_data(&message))->rtm_type == RTN_LOCAL};
  });
  // The kernel answers with an error where there is no route, so most errors mean only that.
  if (result == -NLE_NOMEM) check(result, kAction);
  if (result >= 0) check(nl_wait_for_ack(socket_.get()), kAction);
  return route;
}

std::vector<NeighbourEntry> RouteSocket::forwarding_entries(int interface, int bridge) {
  constexpr std::string_view kAction = "read the forwarding database";
  const auto request = make_request(RTM_GETNEIGH, NLM_F_DUMP, link_header(AF_BRIDGE, interface));
  if (bridge != 0) check(nla_put_s32(request.get(), IFLA_MASTER, bridge), kAction);
  std::vector<NeighbourEntry> entries;
  const auto add = [&](nlmsghdr& message) { entries.push_back(NeighbourEntry::parse(message)); };
  check(netlink_query(socket_.get(), request.get(), add), kAction);
  return entries;
}

std::vector<InterfaceInfo> RouteSocket::ports_of(int master) {
  constexpr std::string_view kAction = "list the ports of the bridge or bond";
  const auto request = make_request(RTM_GETLINK, NLM_F_DUMP, ifinfomsg{});
  check(nla_put_s32(request.get(), IFLA_MASTER, master), kAction);
  std::vector<InterfaceInfo> ports;
  const auto add = [&](nlmsghdr& message) { ports.push_back(InterfaceInfo::parse(message)); };
  check(netlink_query(socket_.get(), request.get(), add), kAction);
  return ports;
}

std::vector<Qdisc> RouteSocket::qdiscs(int index) {
  std::vector<Qdisc> found;
  const auto add = [&](nlmsghdr& message) {
    const auto& header = *static_cast<const tcmsg*>(nlmsg_data(&message));
    const nlattr* kind = nlmsg_find_attr(&message, sizeof header, TCA_KIND);
    if (header.tcm_ifindex != index || kind == nullptr) return;
    tc_stats stats{};
    nla_memcpy(&stats, nlmsg_find_attr(&message, sizeof header, TCA_STATS), sizeof stats);
    found.push_back({nla_get_string(kind), header.tcm_handle, header.tcm_parent, stats.drops});
  };
  const auto request = make_request(RTM_GETQDISC, NLM_F_DUMP, qdisc_header(index, {}));
  check(netlink_query(socket_.get(), request.get(), add), "list the interface's qdiscs");
  return found;
}

bool RouteSocket::add_qdisc(int index, const Qdisc& qdisc, std::optional<uint32_t> limit) {
  const std::string action = "give the interface the qdisc " + qdisc.kind;
  auto request = make_request(RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL, qdisc_header(index, qdisc));
  check(nla_put_string(request.get(), TCA_KIND, qdisc.kind.c_str()), action);
  if (limit) {
    check(nla_put_u32(request.get(), TCA_OPTIONS, *limit), action);
    tc_sizespec sizes{};
    sizes.overhead = kFrameOverhead;
    nlattr* table = nla_nest_start(request.get(), TCA_STAB);
    check(nla_put(request.get(), TCA_STAB_BASE, sizeof sizes, &sizes), action);
    nla_nest_end(request.get(), table);
  }
  const int result = nl_send_sync(socket_.get(), request.release());
  const bool is_outdated =
      result == -NLE_EXIST || (result == -NLE_OBJ_NOTFOUND && qdisc.parent != TC_H_ROOT);
  if (!is_outdated) check(result, action);
  return !is_outdated;
}

void RouteSocket::remove_qdisc(int index, const Qdisc& qdisc) {
  auto request = make_request(RTM_DELQDISC, 0, qdisc_header(index, qdisc));
  check(nl_send_sync(socket_.get(), request.release()), "remove the qdisc " + qdisc.kind);
}

std::map<std::string, uid_t> RouteSocket::tap_owners() {
  std::map<std::string, uid_t> owners;
  for (const InterfaceInfo& each : interfaces()) {
    if (each.tap && each.tap->owner) owners[each.name] = *each.tap->owner;
  }
  return owners;
}

std::vector<Mac> RouteSocket::further_macs(const InterfaceInfo& interface) {
  std::vector<Mac> macs;
  for (const NeighbourEntry& entry : forwarding_entries(interface.index, 0)) {
    if (entry.index == interface.index && entry.master == 0 && entry.mac &&
        entry.mac != interface.mac) {
      macs.push_back(*entry.mac);
    }
  }
  return macs;
}

void RouteSocket::make_multicast_router_port(int index) {
  constexpr std::string_view kAction = "have the bridge forward multicast to the interface";
  constexpr uint8_t kPermanentRouter = 2;
  auto request = make_request(RTM_SETLINK, 0, link_header(AF_BRIDGE, index));
  nlattr* port = nla_nest_start(request.get(), IFLA_PROTINFO | NLA_F_NESTED);
  check(nla_put_u8(request.get(), IFLA_BRPORT_MULTICAST_ROUTER, kPermanentRouter), kAction);
  nla_nest_end(request.get(), port);
  const int result = nl_send_sync(socket_.get(), request.release());
  if (result != -NLE_OPNOTSUPP) check(result, kAction);
}

void RouteSocket::assign_id(const NetworkNamespace& other) {
  constexpr std::string_view kAction = "watch the interface's network namespace";
  auto request = make_request(RTM_NEWNSID, 0, rtgenmsg{});
  check(nla_put_s32(request.get(), NETNSA_FD, other.descriptor()), kAction);
  check(nla_put_s32(request.get(), NETNSA_NSID, NETNSA_NSID_NOT_ASSIGNED), kAction);
  check(nl_send_sync(socket_.get(), request.release()), kAction);
}

int RouteSocket::descriptor() const { return nl_socket_get_fd(socket_.get()); }

}  // namespace ipoib
