// Splitting one large IP packet into TCP segments or IPv4 fragments without copying its payload.
// Each segment is a fresh header and a slice of the original, ready for scatter/gather.
#pragma once

#include "datapath/wire/ip.h"

namespace ipoib {

struct SegmentPlan {
  enum class Kind : uint8_t { kWhole, kTcpSegments, kIpv4Fragments };

  // The longest IP and TCP headers that a segment may repeat.
  static constexpr size_t kLargestHeader = 380;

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

  size_t segment_count(size_t packet_size) const {
    if (kind == Kind::kWhole || packet_size <= header_size) return 1;
    return (packet_size - header_size + slice_size - 1) / slice_size;
  }
};

// Writes the plan.header_size bytes that start segment `index`, checksums complete, and returns the
// slice of `packet` that follows them.
Bytes build_segment(MutableBytes header, Bytes packet, const SegmentPlan& plan, size_t index);

}  // namespace ipoib
