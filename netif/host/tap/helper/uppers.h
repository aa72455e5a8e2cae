// The bond and the bridge above the interface.
#pragma once

#include "netif/host/host_control.h"
#include "netif/host/tap/route_socket.h"

namespace ipoib::helper {

// Indexes, of which 0 is none.
struct Uppers {
  int bond = 0;
  // The master of the bond if there is one, and else of the interface.
  int bridge = 0;

  // The one that has the host's addresses and neighbours.
  int top() const { return bridge != 0 ? bridge : bond; }
  bool operator==(const Uppers&) const = default;
};

// The interface's bond, or with none the interface itself: what a bridge would have as its port.
InterfaceInfo find_bridge_port(RouteSocket& socket, const InterfaceInfo& interface);

inline Uppers uppers_of(const InterfaceInfo& interface, const InterfaceInfo& bridge_port) {
  return {interface.is_bonded ? interface.master : 0, bridge_port.master};
}

std::optional<BondState> read_bond(RouteSocket& socket, const InterfaceInfo& interface);

}  // namespace ipoib::helper
