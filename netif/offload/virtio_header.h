// The virtio-net header (virtio 1.2, 5.1.6) that goes before each frame of a TAP. Its fields are
// in the machine's own byte order.
#pragma once

#include "netif/host/host_queue.h"

namespace ipoib {

struct VirtioHeader {
  uint8_t flags = 0;
  uint8_t gso_type = 0;
  uint16_t header_size = 0;
  uint16_t gso_size = 0;
  uint16_t checksum_start = 0;
  uint16_t checksum_offset = 0;

  static VirtioHeader describing(const HostFrame& frame);

  // Nothing if it asks for an offload that we did not offer.
  std::optional<Offload> offload() const;
};

static_assert(sizeof(VirtioHeader) == 10);

}  // namespace ipoib
