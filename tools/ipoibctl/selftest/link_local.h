// Link-local addresses that nobody else on the fabric uses, and groups. Failures throw Error.
#pragma once

#include <array>

#include "datapath/wire/ip_address.h"
#include "netif/host/tap/network_namespace.h"

namespace ipoib::selftest {

// Two addresses of 169.254.0.0/16 that no host has claimed when asked from `place`'s interface
// (RFC 3927 2.2.1). The daemon announces its addresses, which would divert an owner's traffic.
std::array<IpAddress, 2> find_free_ipv4(const NetworkNamespace& place);
// With 40 random bits, so it needs no probe. Its solicited-node group depends on `end` alone: the
// port may have to stay in the test's groups, so every run uses the same.
IpAddress random_ipv6(uint8_t end);
IpAddress test_group(bool is_v6);

}  // namespace ipoib::selftest
