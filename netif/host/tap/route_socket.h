// What we ask of the kernel's routing netlink, through libnl. A socket belongs to the network
// namespace that it was made in. Failures throw Error, or Shortage.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "netif/host/tap/interface_info.h"
#include "netif/host/tap/neighbour_entry.h"
#include "netif/host/tap/network_namespace.h"

struct nl_sock;

namespace ipoib {

// Only what is set changes.
struct InterfaceChange {
  std::optional<std::string> name{};
  std::optional<Mac> mac{};
  std::optional<size_t> mtu{};
  std::optional<unsigned> queue_length{};
  std::optional<std::string> alias{};
  bool brings_up = false;
  // Or else a subnet's first IPv4 address takes the others with it when it is removed.
  std::optional<bool> promotes_secondaries{};
  const NetworkNamespace* move_to = nullptr;
};

struct Qdisc {
  std::string kind;
  uint32_t handle = 0;
  uint32_t parent = 0;
  // Its children's too.
  uint32_t drops = 0;
};

struct InterfaceAddress {
  int index = 0;
  IpPrefix prefix{};
  // Duplicate address detection has passed, or is off.
  bool is_usable = false;
};

struct KernelRoute {
  // 0 if there is no route.
  int interface = 0;
  bool has_gateway = false;
  bool is_local = false;
};

class RouteSocket {
 public:
  RouteSocket();

  std::optional<InterfaceInfo> find_interface(const std::string& name);
  std::optional<InterfaceInfo> find_interface(int index);
  std::vector<InterfaceInfo> interfaces() { return interfaces(InterfaceInfo::parse); }
  // As `parse` reads each RTM_NEWLINK message.
  template <typename Entry>
  std::vector<Entry> interfaces(Entry (*parse)(nlmsghdr&)) {
    std::vector<Entry> all;
    while (!visit_interfaces([&](nlmsghdr& message) { all.push_back(parse(message)); }))
      all.clear();
    return all;
  }
  void change_interface(int index, const InterfaceChange& change);

  // An IPv6 address is usable at once, with no duplicate address detection.
  // False if the interface has it already, which for IPv6 is with any prefix length. It then stays
  // as it is.
  bool add_address(int index, const IpPrefix& prefix);
  // The interface need not have it.
  void remove_address(int index, const IpPrefix& prefix);
  // The unicast ones of every interface.
  std::vector<InterfaceAddress> addresses();
  // An index of 0 stands for every interface.
  std::vector<IpPrefix> usable_addresses(int index);
  std::vector<NeighbourEntry> neighbours(int index);
  // As `ip neigh flush`, which keeps the entries that were configured.
  void flush_neighbours(int index);
  // As `ip route get`. `scope` is the interface of a link-local address, or else 0.
  KernelRoute route_to(const IpAddress& destination, int scope);

  // The unicast MACs that it listens for beside its own, as a macvlan's parent does.
  std::vector<Mac> further_macs(const InterfaceInfo& interface);
  // Has its bridge forward all multicast to it. Does nothing if its master is not a bridge.
  void make_multicast_router_port(int index);
  // Of a bridge or a bond.
  std::vector<InterfaceInfo> ports_of(int master);
  // Of one interface, or of every port of one bridge. The other index is 0.
  std::vector<NeighbourEntry> forwarding_entries(int interface, int bridge);

  std::vector<Qdisc> qdiscs(int index);
  // Only in place of a default. False if the user has meanwhile put another there, or has removed
  // the parent. `limit` is for a bfifo, in which a frame then counts for its cost_of().
  bool add_qdisc(int index, const Qdisc& qdisc, std::optional<uint32_t> limit = {});
  void remove_qdisc(int index, const Qdisc& qdisc);

  // Each TAP that has an owner, by name.
  std::map<std::string, uid_t> tap_owners();

  // Gives another namespace an ID in this socket's, which does not keep it alive.
  void assign_id(const NetworkNamespace& other);
  int descriptor() const;

 private:
  std::optional<InterfaceInfo> look_up(int index, const char* name);
  // False if interfaces came or went meanwhile, so that some may have been missed.
  bool visit_interfaces(std::function<void(nlmsghdr&)> visit);

  std::unique_ptr<nl_sock, void (*)(nl_sock*)> socket_;
};

}  // namespace ipoib
