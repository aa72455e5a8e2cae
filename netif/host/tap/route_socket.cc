#include "netif/host/tap/route_socket.h"

#include <fmt/core.h>
#include <linux/if.h>
#include <linux/ip.h>
#include <linux/net_namespace.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/inet.h>
#include <netlink/route/neighbour.h>

#include <cerrno>
#include <cstring>

#include "datapath/base/error.h"
#include "datapath/wire/ipoib.h"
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

auto to_netlink(int family, Bytes bytes) {
  return own<nl_addr_put>(nl_addr_build(family, bytes.data(), bytes.size()));
}

auto to_netlink(int index, const IpPrefix& prefix) {
  const auto local =
      to_netlink(prefix.address.is_v6() ? AF_INET6 : AF_INET, prefix.address.bytes());
  nl_addr_set_prefixlen(local.get(), static_cast<int>(prefix.length));
  auto address = own<rtnl_addr_put>(rtnl_addr_alloc());
  rtnl_addr_set_ifindex(address.get(), index);
  rtnl_addr_set_local(address.get(), local.get());
  return address;
}

Bytes bytes_of(const nl_addr* address) {
  if (address == nullptr) return {};
  return {static_cast<const uint8_t*>(nl_addr_get_binary_addr(address)), nl_addr_get_len(address)};
}

std::optional<IpAddress> ip_from(const nl_addr* address) {
  const Bytes bytes = bytes_of(address);
  if (bytes.size() == 4) return IpAddress::v4(load_array<4>(bytes, 0));
  if (bytes.size() == 16) return IpAddress::v6(load_array<16>(bytes, 0));
  return std::nullopt;
}

std::optional<Mac> mac_from(const nl_addr* address) {
  const Bytes bytes = bytes_of(address);
  return bytes.size() == Mac::kSize ? std::optional(Mac::parse(bytes, 0)) : std::nullopt;
}

template <typename Object, typename Visit>
void for_each_listed(nl_sock* socket, int (*list)(nl_sock*, nl_cache**), Visit visit) {
  nl_cache* cache = nullptr;
  check(list(socket, &cache), "read the interface's addresses and neighbours");
  const auto owner = own<nl_cache_free>(cache);
  for (nl_object* object = nl_cache_get_first(cache); object != nullptr;
       object = nl_cache_get_next(object)) {
    visit(reinterpret_cast<Object*>(object));
  }
}

// libnl does not decode a TAP's own attributes.
int note_tap_owner(nl_msg* message, void* owners) {
  nlattr* name = nlmsg_find_attr(nlmsg_hdr(message), sizeof(ifinfomsg), IFLA_IFNAME);
  nlattr* details = nlmsg_find_attr(nlmsg_hdr(message), sizeof(ifinfomsg), IFLA_LINKINFO);
  const nlattr* kind = nested(details, IFLA_INFO_KIND);
  if (name == nullptr || kind == nullptr || nla_strcmp(kind, "tun") != 0) return NL_OK;
  if (const nlattr* owner = nested(nested(details, IFLA_INFO_DATA), IFLA_TUN_OWNER)) {
    static_cast<std::map<std::string, uid_t>*>(owners)->emplace(nla_get_string(name),
                                                                nla_get_u32(owner));
  }
  return NL_OK;
}

bool shows_ipv6_off(nlmsghdr* notice, const Mac& mac) {
  if (notice->nlmsg_type != RTM_NEWLINK) return false;
  const nlattr* address = nlmsg_find_attr(notice, sizeof(ifinfomsg), IFLA_ADDRESS);
  const nlattr* mtu = nlmsg_find_attr(notice, sizeof(ifinfomsg), IFLA_MTU);
  if (address == nullptr || mtu == nullptr ||
      nla_memcmp(address, mac.bytes.data(), Mac::kSize) != 0) {
    return false;
  }
  return (static_cast<const ifinfomsg*>(nlmsg_data(notice))->ifi_flags & IFF_UP) == 0 ||
         nla_get_u32(mtu) < kSmallestIpv6Mtu;
}

bool concerns_port_of(nlmsghdr* notice, int master) {
  if (notice->nlmsg_type != RTM_NEWLINK && notice->nlmsg_type != RTM_DELLINK) return false;
  const nlattr* its_master = nlmsg_find_attr(notice, sizeof(ifinfomsg), IFLA_MASTER);
  return its_master != nullptr && nla_get_s32(its_master) == master;
}

struct ForwardingEntry {
  int port;
  Mac mac;
  // As against the port's own list of MACs to listen for.
  bool is_the_bridges;
};

int note_forwarding_entry(nl_msg* message, void* entries) {
  nlmsghdr* header = nlmsg_hdr(message);
  const nlattr* address = nlmsg_find_attr(header, sizeof(ndmsg), NDA_LLADDR);
  if (address == nullptr || nla_len(address) != Mac::kSize) return NL_OK;
  const Mac mac = Mac::parse({static_cast<const uint8_t*>(nla_data(address)), Mac::kSize}, 0);
  if (mac.is_multicast()) return NL_OK;
  static_cast<std::vector<ForwardingEntry>*>(entries)->push_back(
      {static_cast<const ndmsg*>(nlmsg_data(header))->ndm_ifindex, mac,
       nlmsg_find_attr(header, sizeof(ndmsg), NDA_MASTER) != nullptr});
  return NL_OK;
}

int receive(nl_sock* socket, nl_recvmsg_msg_cb_t take, void* result) {
  nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, take, result);
  const int outcome = nl_recvmsgs_default(socket);
  nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_DEFAULT, nullptr, nullptr);
  return outcome;
}

// An entry that comes or goes meanwhile may be missed, as it may a moment later.
void dump(nl_sock* socket, nl_msg* request, nl_recvmsg_msg_cb_t take, void* result,
          std::string_view action) {
  check(nl_send_auto(socket, request), action);
  const int outcome = receive(socket, take, result);
  if (outcome != -NLE_DUMP_INTR) check(outcome, action);
}

// Of one interface, or of every port of one bridge. The other index is 0.
std::vector<ForwardingEntry> forwarding_entries(nl_sock* socket, int interface, int bridge) {
  constexpr std::string_view kAction = "read the forwarding database";
  const auto request = own<nlmsg_free>(nlmsg_alloc_simple(RTM_GETNEIGH, NLM_F_DUMP));
  ifinfomsg header{};
  header.ifi_family = AF_BRIDGE;
  header.ifi_index = interface;
  check(nlmsg_append(request.get(), &header, sizeof header, NLMSG_ALIGNTO), kAction);
  if (bridge != 0) check(nla_put_s32(request.get(), IFLA_MASTER, bridge), kAction);
  std::vector<ForwardingEntry> entries;
  dump(socket, request.get(), note_forwarding_entry, &entries, kAction);
  return entries;
}

int note_interface(nl_msg* message, void* info) {
  *static_cast<std::optional<InterfaceInfo>*>(info) = InterfaceInfo::parse(*nlmsg_hdr(message));
  return NL_OK;
}

// By its index, or with an index of 0 by its name.
std::optional<InterfaceInfo> get_link(nl_sock* socket, int index, const char* name) {
  constexpr std::string_view kAction = "look up the interface";
  nl_msg* request = nullptr;
  check(rtnl_link_build_get_request(index, name, &request), kAction);
  check(nl_send_auto(socket, own<nlmsg_free>(request).get()), kAction);
  std::optional<InterfaceInfo> info;
  const int result = receive(socket, note_interface, &info);
  if (result == -NLE_NODEV || result == -NLE_OBJ_NOTFOUND) return std::nullopt;
  check(result, kAction);
  check(nl_wait_for_ack(socket), kAction);
  return info;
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
  return get_link(socket_.get(), 0, name.c_str());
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

std::vector<IpPrefix> RouteSocket::usable_addresses(int index) {
  std::vector<IpPrefix> addresses;
  for_each_listed<rtnl_addr>(socket_.get(), rtnl_addr_alloc_cache, [&](rtnl_addr* address) {
    const auto ip = ip_from(rtnl_addr_get_local(address));
    if (ip && !ip->is_multicast() && rtnl_addr_get_ifindex(address) == index &&
        (rtnl_addr_get_flags(address) & (IFA_F_TENTATIVE | IFA_F_DADFAILED)) == 0) {
      addresses.push_back({*ip, static_cast<unsigned>(rtnl_addr_get_prefixlen(address))});
    }
  });
  return addresses;
}

std::optional<IpAddress> RouteSocket::neighbour_at(int index, const Mac& mac) {
  // Of many addresses at one MAC, some may have gone. The one in use is the likeliest to answer.
  constexpr int kInUse = NUD_REACHABLE | NUD_DELAY | NUD_PROBE;
  std::optional<IpAddress> found;
  for_each_listed<rtnl_neigh>(socket_.get(), rtnl_neigh_alloc_cache, [&](rtnl_neigh* neighbour) {
    if ((!found || (rtnl_neigh_get_state(neighbour) & kInUse) != 0) &&
        rtnl_neigh_get_ifindex(neighbour) == index &&
        mac_from(rtnl_neigh_get_lladdr(neighbour)) == mac) {
      found = ip_from(rtnl_neigh_get_dst(neighbour));
    }
  });
  return found;
}

std::map<std::string, uid_t> RouteSocket::tap_owners() {
  constexpr std::string_view kAction = "list the interfaces";
  std::map<std::string, uid_t> owners;
  const auto request = own<nlmsg_free>(nlmsg_alloc_simple(RTM_GETLINK, NLM_F_DUMP));
  ifinfomsg all{};
  check(nlmsg_append(request.get(), &all, sizeof all, NLMSG_ALIGNTO), kAction);
  dump(socket_.get(), request.get(), note_tap_owner, &owners, kAction);
  return owners;
}

bool RouteSocket::has_further_macs(const InterfaceInfo& interface) {
  return std::ranges::any_of(forwarding_entries(socket_.get(), interface.index, 0),
                             [&](const ForwardingEntry& entry) {
                               return entry.port == interface.index && entry.mac != interface.mac;
                             });
}

void RouteSocket::make_multicast_router_port(int index) {
  constexpr std::string_view kAction = "have the bridge forward multicast to the interface";
  constexpr uint8_t kPermanentRouter = 2;
  auto request = own<nlmsg_free>(nlmsg_alloc_simple(RTM_SETLINK, 0));
  ifinfomsg header{};
  header.ifi_family = AF_BRIDGE;
  header.ifi_index = index;
  check(nlmsg_append(request.get(), &header, sizeof header, NLMSG_ALIGNTO), kAction);
  nlattr* port = nla_nest_start(request.get(), IFLA_PROTINFO | NLA_F_NESTED);
  check(nla_put_u8(request.get(), IFLA_BRPORT_MULTICAST_ROUTER, kPermanentRouter), kAction);
  nla_nest_end(request.get(), port);
  const int result = nl_send_sync(socket_.get(), request.release());
  if (result != -NLE_OPNOTSUPP) check(result, kAction);
}

std::map<Mac, size_t> RouteSocket::mtus_beyond(const InterfaceInfo& interface) {
  if (interface.master == 0) return {};
  std::map<Mac, size_t> mtus;
  std::map<int, size_t> by_port;
  for (const auto& [port, mac, is_the_bridges] :
       forwarding_entries(socket_.get(), 0, interface.master)) {
    // What is for the bridge itself passes no port.
    if (!is_the_bridges || port == interface.index || port == interface.master) continue;
    if (!by_port.contains(port)) {
      const auto info = get_link(socket_.get(), port, nullptr);
      if (!info) continue;
      by_port[port] = info->mtu;
    }
    mtus[mac] = by_port[port];
  }
  return mtus;
}

void RouteSocket::subscribe() {
  check(nl_socket_add_memberships(socket_.get(), RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR,
                                  RTNLGRP_IPV6_IFADDR, 0),
        "watch the interface");
}

// Notices come from each namespace that has an ID in the socket's own.
void RouteSocket::listen_to(const NetworkNamespace& other) const {
  constexpr std::string_view kAction = "watch the interface's network namespace";
  const int on = 1;
  if (::setsockopt(descriptor(), SOL_NETLINK, NETLINK_LISTEN_ALL_NSID, &on, sizeof on) != 0) {
    throw_system_error(errno, kAction, "run as root, or with CAP_NET_BROADCAST");
  }
  auto request = own<nlmsg_free>(nlmsg_alloc_simple(RTM_NEWNSID, 0));
  rtgenmsg header{};
  check(nlmsg_append(request.get(), &header, sizeof header, NLMSG_ALIGNTO), kAction);
  check(nla_put_s32(request.get(), NETNSA_FD, other.descriptor()), kAction);
  check(nla_put_s32(request.get(), NETNSA_NSID, NETNSA_NSID_NOT_ASSIGNED), kAction);
  const int result = nl_send_sync(RouteSocket().socket_.get(), request.release());
  if (result != -NLE_EXIST) check(result, kAction);
}

int RouteSocket::descriptor() const { return nl_socket_get_fd(socket_.get()); }

Notices RouteSocket::take_notices_about(int index, const Mac& mac, int master) const {
  constexpr int kBudget = 64;
  // A notice is one message, and both kinds have the index in the same place.
  struct Notice {
    nlmsghdr header;
    ifinfomsg link;
    std::array<uint8_t, 4096> attributes;
  };
  static_assert(offsetof(ifinfomsg, ifi_index) == offsetof(ifaddrmsg, ifa_index));

  Notices notices;
  for (int count = 0; count < kBudget; ++count) {
    Notice notice{};
    const ssize_t size = ::recv(descriptor(), &notice, sizeof notice, MSG_DONTWAIT);
    if (size < 0 && errno != ENOBUFS) break;
    const bool is_whole = nlmsg_ok(&notice.header, static_cast<int>(size)) != 0;
    if (size < 0 || notice.link.ifi_index == index) {
      notices.may_concern_interface = true;
      notices.ipv6_was_off |= is_whole && shows_ipv6_off(&notice.header, mac);
    } else if (master != 0 && is_whole) {
      notices.may_concern_interface |= concerns_port_of(&notice.header, master);
    }
  }
  return notices;
}

}  // namespace ipoib
