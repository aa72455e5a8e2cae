// GSO packets inside a UDP tunnel, such as VXLAN or Geneve. What lies between the outer UDP header
// and the inner IP header is repeated unread. The segments are those that Linux would have made:
// one that is too long for a peer is fragmented or refused, and never made shorter.
#pragma once

#include "datapath/packet.h"

namespace ipoib {

// With inner TCP no later than this, all headers fit the first fragment at InfiniBand's least MTU.
inline constexpr size_t kLatestInnerTcp = 184;

// The segments that the host asks for. Nothing if the offload does not describe the packet.
std::optional<SegmentPlan> plan_tunnel_segments(Bytes packet, const IpHeader& outer,
                                                const Offload& offload);

// As plan_segments().
std::optional<SegmentPlan> fit_tunnel_segments(Bytes packet, const IpHeader& outer,
                                               const Offload& offload, size_t mtu, bool to_group);

// For a packet, after its IPoIB header, that has no plan for `mtu`. If it is a tunnel's and its
// last segment is short enough, it becomes that segment, and the result is its start, for the
// error.
Packet keep_last_segment(const Packet& packet, size_t mtu, PacketPool& pool);

}  // namespace ipoib
