// The multicast groups that the kernel has joined on an interface. Its list of MACs has too few
// of a group's bits, and Linux 6.1 sends no netlink notice, so they come from /proc.
#pragma once

#include <istream>
#include <vector>

#include "datapath/wire/ip_address.h"

namespace ipoib {

// In the formats of /proc/net/igmp and /proc/net/igmp6. Groups that never leave the host are
// left out.
std::vector<IpAddress> parse_igmp(std::istream& text, int interface_index);
std::vector<IpAddress> parse_igmp6(std::istream& text, int interface_index);

// Both, for the calling thread's namespace. IPv6 groups come first, oldest first, so that a host
// in too many groups keeps those that neighbour discovery needs.
std::vector<IpAddress> read_memberships(int interface_index);

}  // namespace ipoib
