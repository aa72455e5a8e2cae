// The multicast groups that the kernel has joined on an interface. Its list of MACs has too few
// of a group's bits, and Linux 6.1 sends no netlink notice, so they come from /proc.
#pragma once

#include <istream>
#include <map>
#include <vector>

#include "datapath/wire/ethernet.h"

namespace ipoib {

// In the formats of /proc/net/igmp and /proc/net/igmp6. Groups that never leave the host are
// left out.
std::vector<IpAddress> parse_igmp(std::istream& text, int interface_index);
std::vector<IpAddress> parse_igmp6(std::istream& text, int interface_index);

// In the format of /proc/net/dev_mcast: how many users each multicast MAC has.
using MacUsers = std::map<Mac, int>;
MacUsers parse_dev_mcast(std::istream& text, int interface_index);

struct Memberships {
  std::vector<IpAddress> groups{};
  // A device on top of the interface, in any namespace, listens to groups of its own.
  bool has_upper_listeners = false;
};

// An upper device adds its groups' MACs to the interface's list. So a MAC with more users than
// `groups` explain shows one. Where such a MAC gives a link-local group whole, that is added, since
// its listener need not report it, or needs it before we could ask.
Memberships add_upper_devices(std::vector<IpAddress> groups, MacUsers users);

// For the calling thread's namespace. IPv6 groups come first, oldest first, so that a host in too
// many groups keeps those that neighbour discovery needs. Throws Shortage.
Memberships read_memberships(int interface_index);

}  // namespace ipoib
