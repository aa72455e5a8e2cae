// The ICMP (RFC 792, RFC 1191) and ICMPv6 (RFC 4443) that a link makes or watches for.
#pragma once

#include "datapath/wire/ip.h"

namespace ipoib {

inline constexpr size_t kLargestIcmpError = kSmallestIpv6Mtu;

// Writes "fragmentation needed" or "packet too big" about `packet` into `error`, which holds
// kLargestIcmpError bytes. Returns its size, or 0 where the RFCs forbid an error.
size_t write_too_big(MutableBytes error, Bytes packet, const IpHeader& header,
                     const IpAddress& reporter, size_t mtu);

// Fills in the checksum of the ICMPv6 message that starts at `message_at` and ends the packet.
void seal_icmpv6(MutableBytes packet, size_t message_at);

// True for IGMP, and for MLD reports and leaves.
bool reports_membership(Bytes packet, const IpHeader& header);

}  // namespace ipoib
