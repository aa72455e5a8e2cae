#pragma once

#include <cstdint>

namespace ipoib {

// Work that one side of the host interface leaves to the other.
struct Offload {
  // If set, the checksum field holds only the pseudo-header's sum.
  bool needs_checksum = false;
  // Counted from the start of the IP header.
  uint16_t checksum_start = 0;
  uint16_t checksum_offset = 0;
  // If not zero, this is a TCP or UDP GSO packet, whose segments have so much payload each.
  uint16_t segment_size = 0;

  // Of a GSO packet inside a UDP tunnel, and otherwise zero. The fields above are then about the
  // inner packet, though they still count from the outer IP header.
  uint16_t outer_udp_at = 0;
  uint16_t inner_ip_at = 0;
  // If set, the outer UDP checksum field holds only its pseudo-header's sum too.
  bool needs_outer_checksum = false;

  bool is_tunnel_gso() const { return inner_ip_at != 0; }
};

}  // namespace ipoib
