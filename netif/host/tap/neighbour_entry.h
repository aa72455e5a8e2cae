// What routing netlink says about an IP neighbour, or about an entry of a forwarding database.
#pragma once

#include <optional>

#include "datapath/wire/ethernet.h"

struct nlmsghdr;

namespace ipoib {

struct NeighbourEntry {
  int index = 0;
  // Nothing for an entry that is unresolved or multicast.
  std::optional<Mac> mac{};
  bool is_deleted = false;

  // Only an IP neighbour has these.
  std::optional<IpAddress> address{};
  bool is_in_use = false;
  // The kernel has not resolved it by ARP or ND.
  bool is_configured = false;

  // The bridge whose entry it is, or 0 for a MAC that the interface itself listens for.
  int master = 0;
  uint16_t vlan = 0;

  // From an RTM_NEWNEIGH or RTM_DELNEIGH message.
  static NeighbourEntry parse(nlmsghdr& message);
};

}  // namespace ipoib
