// The ICMP (RFC 792, RFC 1191) and ICMPv6 (RFC 4443) that a link makes.
#pragma once

#include "datapath/wire/ip.h"

namespace ipoib {

inline constexpr size_t kLargestIcmpError = kSmallestIpv6Mtu;

// Writes "fragmentation needed" or "packet too big" about `packet` into `error`, which holds
// kLargestIcmpError bytes. Returns its size, or 0 where the RFCs forbid an error. It reads only
// the first kLargestIcmpError bytes of the packet.
size_t write_too_big(MutableBytes error, Bytes packet, const IpHeader& header,
                     const IpAddress& reporter, size_t mtu);
// The error comes from the packet's destination, which passes the sender's reverse-path filter.
// Where that is an IPv6 group, it comes from the port's link-local address.
size_t write_too_big(MutableBytes error, Bytes packet, const IpHeader& header, Guid port,
                     size_t mtu);

// Fills in the checksum of the ICMPv6 message that starts at `message_at` and ends the packet.
void seal_icmpv6(MutableBytes packet, size_t message_at);

}  // namespace ipoib
