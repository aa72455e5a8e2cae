// Traffic between the two test hosts. Every byte that arrives is compared with what was sent. Each
// function throws Error for damaged data, or if it has not finished by its deadline.
#pragma once

#include "datapath/base/time.h"
#include "datapath/wire/ip_address.h"
#include "netif/host/tap/network_namespace.h"

namespace ipoib::selftest {

struct Endpoint {
  const NetworkNamespace& place;
  IpAddress address;
};

// Unfragmented UDP, in sizes from the least up to `mtu`. `to` may be a group, which its host joins.
// A packet that is lost is sent again.
void send_each_size(const Endpoint& from, const Endpoint& to, size_t mtu, TimePoint deadline);
// The median, for small packets.
Duration measure_round_trip(const Endpoint& from, const Endpoint& to, TimePoint deadline);
// One TCP stream's bits a second.
double measure_stream(const Endpoint& from, const Endpoint& to, TimePoint deadline);

}  // namespace ipoib::selftest
