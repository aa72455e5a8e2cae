// The work that the host leaves to us: finishing checksums, and fitting a packet to a peer's MTU.
#pragma once

#include "datapath/packet.h"

namespace ipoib {

// Whether the offload makes sense for this packet. The functions below need that it does.
bool offload_suits(const Offload& offload, Bytes packet, const IpHeader& header);

// If so, there is no need to ask for a plan.
inline bool goes_whole(const IpHeader& header, const Offload& offload, size_t mtu) {
  return header.length <= mtu && offload.segment_size == 0;
}

// How to send the packet in pieces of at most `mtu` bytes. Nothing if its sender must be told
// that it is too big. Linux sets DF on IPv4 multicast and ignores the error, so a packet
// `to_group` is fragmented whatever DF says; it then takes `spare_id`, since its own may be zero.
std::optional<SegmentPlan> plan_segments(Bytes packet, const IpHeader& header,
                                         const Offload& offload, size_t mtu, bool to_group,
                                         uint16_t spare_id);

// Whether an adapter with UD checksum offload can finish this packet's checksum, or its segments'.
bool adapter_can_checksum(const IpHeader& header, const Offload& offload, const SegmentPlan& plan);

// Does nothing to a checksum that is already complete, or that a tunnel's segments will each get.
void complete_checksum(MutableBytes packet, Offload& offload);

}  // namespace ipoib
