// Where packets from an interface are sure to reach a tunnel of its own namespace. What is in doubt
// is left out, which costs only speed. So is a socket whose device has moved to another namespace,
// since no notice would tell us when it closes.
#pragma once

#include <span>

#include "netif/host/gro_policy.h"
#include "netif/host/tap/route_socket.h"

namespace ipoib::helper {

bool has_open_tunnel(const InterfaceInfo& device);

// Fills in the policy's tunnels and their MAC. `all` are the namespace's interfaces, and the
// calling thread is in it. Throws Error.
void find_tunnel_sockets(GroPolicy& policy, RouteSocket& socket, const InterfaceInfo& interface,
                         std::span<const InterfaceInfo> all);

}  // namespace ipoib::helper
