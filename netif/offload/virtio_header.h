// The virtio-net header (virtio 1.2, 5.1.6) that goes before each frame of a TAP. Its fields are
// in the machine's own byte order, which for a tunnel's must be little-endian.
#pragma once

#include "netif/host/host_queue.h"

namespace ipoib {

struct VirtioHeader {
  // On a TAP with no tunnel offloads it ends after checksum_offset.
  static constexpr size_t kShortSize = 10;

  uint8_t flags = 0;
  uint8_t gso_type = 0;
  uint16_t header_size = 0;
  uint16_t gso_size = 0;
  uint16_t checksum_start = 0;
  uint16_t checksum_offset = 0;
  // A count of buffers and a hash, which a TAP does not use.
  std::array<uint8_t, 10> unused{};
  uint16_t outer_udp_at = 0;
  uint16_t inner_ip_at = 0;

  static VirtioHeader describing(const HostFrame& frame);

  // Nothing if it asks for an offload that we did not offer.
  std::optional<Offload> offload() const;
};

static_assert(sizeof(VirtioHeader) == 24);

}  // namespace ipoib
