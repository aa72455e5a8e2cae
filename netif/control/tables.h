// A link's control state, of which there is one copy. Only the control thread touches it. Each part
// uses only those above it.
#pragma once

#include "cm/control_plane.h"
#include "netif/bridge/group_snooper.h"
#include "netif/bridge/guest_addresses.h"
#include "netif/bridge/local_groups.h"
#include "netif/neighbour/dhcp_translator.h"
#include "netif/neighbour/prober.h"

namespace ipoib {

struct Tables {
  HostControl& host;
  Counters& counters;
  QueueSet& queues;
  HopTable& hops;
  ControlPlane& control;
  Endpoints endpoints;

  NeighbourTable neighbours{control.paths(), hops, queues, counters};
  Announcer announcer{endpoints.host()};
  HostAddresses host_addresses{neighbours, announcer, queues};
  Prober prober{endpoints.host(), host_addresses, announcer, queues};
  DhcpTranslator dhcp{};

  GuestAddresses guest_addresses{endpoints, neighbours, host_addresses, announcer, queues};
  GroupSnooper snooper{queues, counters};
  LocalGroups local_groups{endpoints.host(), announcer};
};

}  // namespace ipoib
