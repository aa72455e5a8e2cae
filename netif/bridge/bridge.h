// All that lets the interface be a port of an Ethernet bridge, beyond the endpoints themselves.
// On a plain interface only DHCP has any work to do.
#pragma once

#include "netif/bridge/dhcp_translator.h"
#include "netif/bridge/group_snooper.h"
#include "netif/bridge/guest_addresses.h"

namespace ipoib {

struct Bridge {
  GuestAddresses addresses;
  GroupSnooper snooper;
  DhcpTranslator dhcp{};
};

}  // namespace ipoib
