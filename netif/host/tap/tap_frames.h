// How frames cross a TAP's descriptors: the offloads that we offer, and the virtio-net header that
// describes them.
#pragma once

#include "netif/host/host_queue.h"

namespace ipoib {

// For a new TAP. Throws Error.
void offer_offloads(int descriptor);

class TapFrames {
 public:
  enum class Outcome { kFrame, kMalformed, kEmpty };

  // Fills `frame`, which has the room of PacketPool::kLargeFrame, and notes its Offload.
  Outcome read(int descriptor, const Packet& frame) const;
  // False if the host refused it.
  bool write(int descriptor, const HostFrame& frame) const;
};

}  // namespace ipoib
