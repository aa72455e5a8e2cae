// Splitting one large IP packet into TCP segments or IPv4 fragments without copying its payload.
// Each segment is a fresh header and a slice of the original, ready for scatter/gather.
// Inside a UDP tunnel, each segment repeats the outer headers too.
#pragma once

#include "datapath/wire/ip.h"

namespace ipoib {

struct SegmentPlan {
  enum class Kind : uint8_t { kWhole, kTcpSegments, kIpv4Fragments };

  // The longest IP and TCP headers that a segment may repeat.
  static constexpr size_t kLargestHeader = 380;

  // For a GSO packet inside a UDP tunnel. Under kIpv4Fragments, it is segmented first, and each
  // segment above `mtu` is then fragmented.
  struct Tunnel {
    // Zero if there is no tunnel.
    uint16_t udp_at = 0;
    uint16_t inner_ip_at = 0;
    // The outer UDP pseudo-header, less its length.
    uint16_t pseudo_header_sum = 0;
    uint16_t mtu = 0;
    bool has_checksum = false;
    // Otherwise TCP.
    bool carries_udp = false;
  };

  Kind kind = Kind::kWhole;
  uint16_t transport_at = 0;
  // What each segment repeats, and how much of the rest it takes.
  uint16_t header_size = 0;
  uint16_t slice_size = 0;
  uint16_t fragment_id = 0;
  // TCP's pseudo-header, less its length.
  uint16_t pseudo_header_sum = 0;
  // The adapter will finish the TCP or UDP checksum, from the pseudo-header's sum.
  bool leaves_checksum = false;
  Tunnel tunnel{};

  size_t segment_count(size_t packet_size) const {
    if (kind == Kind::kWhole || packet_size <= header_size) return 1;
    if (fragments_segments()) return fragment_count(packet_size - header_size);
    return (packet_size - header_size + slice_size - 1) / slice_size;
  }
  // A segment's later fragments repeat only the outer IP header.
  size_t header_size_of(size_t index) const {
    return fragments_segments() && index % fragment_count(slice_size) != 0 ? tunnel.udp_at
                                                                           : header_size;
  }

  bool fragments_segments() const { return kind == Kind::kIpv4Fragments && tunnel.udp_at != 0; }
  // These two are for a plan that fragments segments. What a full fragment has after its IP header,
  size_t fragment_size() const { return (size_t{tunnel.mtu} - tunnel.udp_at) / 8 * 8; }
  // and how many packets so much of the inner payload makes.
  size_t fragment_count(size_t payload_size) const;
};

// Writes the plan.header_size_of(index) bytes that start segment `index`, checksums complete, and
// returns the slice of `packet` that follows them. `header` has room for plan.header_size.
Bytes build_segment(MutableBytes header, Bytes packet, const SegmentPlan& plan, size_t index);

}  // namespace ipoib
