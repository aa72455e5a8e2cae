// All that lets the interface be a port of an Ethernet bridge, beyond the endpoints themselves.
// A plain interface needs only DHCP, and to notice when it stops being plain.
#pragma once

#include "netif/bridge/group_snooper.h"
#include "netif/bridge/guest_addresses.h"
#include "netif/bridge/local_groups.h"
#include "netif/neighbour/dhcp_translator.h"

namespace ipoib {

struct Bridge {
  GuestAddresses addresses;
  GroupSnooper snooper;
  LocalGroups local_groups;
  DhcpTranslator dhcp{};
};

}  // namespace ipoib
