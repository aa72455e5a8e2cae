// Link-local addresses and groups that nobody else on the fabric uses. Failures throw Error.
#pragma once

#include <array>

#include "datapath/wire/ip_address.h"
#include "netif/host/tap/network_namespace.h"

namespace ipoib::selftest {

// Two addresses of 169.254.0.0/16 that no host has claimed when asked from `place`'s interface
// (RFC 3927 2.2.1). The daemon announces its addresses, which would divert an owner's traffic.
std::array<IpAddress, 2> find_free_ipv4(const NetworkNamespace& place);
// With 64 random bits, so it needs no probe.
IpAddress random_ipv6();
IpAddress random_group(bool is_v6);

}  // namespace ipoib::selftest
