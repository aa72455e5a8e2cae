// Making a TAP, and giving it its addresses. Failures throw Error.
#pragma once

#include "netif/host/front.h"
#include "netif/host/tap/route_socket.h"
#include "netif/host/tap/tap_device.h"

namespace ipoib::helper {

// How many frames a ring holds. Where it pushes back, the rest wait in the qdisc and with their
// senders. Otherwise it has to hold a whole burst.
inline constexpr unsigned kPushingRingLength = 32;
inline constexpr unsigned kDroppingRingLength = 4096;

// Returns its queues, with so many rings each. It is up, in `destination`, with its addresses and
// no carrier. In our own namespace, it takes over a persistent TAP of that name which no process
// has open, if that has our user as its owner and the flags that we would give it.
std::vector<TapDevice> create_tap(const FrontConfig& config, size_t rings,
                                  const NetworkNamespace& destination);

// Puts the calling thread in a TAP's namespace for as long as it lives.
struct TapVisit {
  explicit TapVisit(const TapDevice& device);

  NetworkNamespace place;
  NamespaceVisit visit;
  RouteSocket socket;
  InterfaceInfo info;
};

// From TapVisit, if the interface was renamed or moved while it looked. Trying again will do.
class InterfaceMoved : public Shortage {
 public:
  InterfaceMoved() : Shortage("the interface was renamed or moved while it was being read") {}
};

// The kernel keeps IPv4 addresses while an interface is down or has a small MTU, but forgets and
// refuses IPv6 ones.
bool takes_ipv6(const InterfaceInfo& interface);
void add_ipv6_addresses(TapVisit& tap, const std::vector<IpPrefix>& addresses);
// Puts `wanted` in place of `old`, or else throws and changes nothing.
void replace_addresses(TapVisit& tap, const std::vector<IpPrefix>& old,
                       const std::vector<IpPrefix>& wanted);

// Whether the text is an IPoIB address. Any other alias is the user's.
bool is_our_alias(std::string_view alias);

}  // namespace ipoib::helper
