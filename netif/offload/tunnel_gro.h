// What GRO needs to know of the outer headers of VXLAN (RFC 7348) and Geneve (RFC 8926). Each
// function takes the outer IP packet.
#pragma once

#include "datapath/wire/ip.h"
#include "datapath/wire/offload.h"
#include "netif/host/gro_policy.h"

namespace ipoib {

// The one that a UDP packet to `mac` will reach, or null.
const TunnelSocket* find_tunnel(const GroPolicy& policy, const Mac& mac, Bytes packet,
                                const IpHeader& outer);

// If the packet holds TCP that may be merged, fills in `inner` and returns where that starts.
// Otherwise 0. Every other checksum is then known to be right, provided that TCP's is.
size_t find_inner_tcp(Bytes packet, const IpHeader& outer, const TunnelSocket& tunnel,
                      std::optional<IpHeader>& inner);

// Whether two such packets have the same headers from the outer addresses up to `inner_ip_at`, but
// for the UDP length and checksum. Both must have a checksum, or neither.
bool tunnel_headers_match(Bytes first, Bytes next, size_t inner_ip_at);

// Makes the first packet's outer headers those of a merged one of `length`. Takes the inner
// packet's offload, and returns the whole one's.
Offload seal_tunnel(MutableBytes packet, size_t inner_ip_at, size_t length, Offload offload);

}  // namespace ipoib
