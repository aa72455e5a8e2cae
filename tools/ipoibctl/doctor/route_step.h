// The step that judges whether the host would send to a peer through an interface.
#pragma once

#include "netif/host/tap/route_socket.h"
#include "tools/ipoibctl/doctor/host_links.h"
#include "tools/ipoibctl/doctor/step.h"

namespace ipoib::doctor {

// Of the interface that has the addresses, which may be a bond or a bridge above ours.
struct RouteFacts {
  KernelRoute route{};
  // Whether a macvlan or an ipvlan is up on it, in any namespace.
  bool has_upper_devices = false;
  // Of a bridge: the port on which it has heard the peer, or 0.
  int bridge_port = 0;
};

Finding check_route(const HostLinks& links, const HostLink& link, const IpAddress& peer,
                    const RouteFacts& facts);
Finding own_address(const IpAddress& peer);

}  // namespace ipoib::doctor
