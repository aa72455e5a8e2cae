// How frames cross a TAP's descriptors: the offloads that we offer, and the virtio-net header that
// describes them.
#pragma once

#include "netif/host/host_queue.h"
#include "netif/offload/virtio_header.h"

namespace ipoib {

// For a new TAP. Throws Error.
void offer_offloads(int descriptor);

class TapFrames {
 public:
  enum class Outcome { kFrame, kMalformed, kEmpty };

  // A TAP keeps the header that it was made with, perhaps by an earlier release. Throws Error.
  explicit TapFrames(int descriptor);

  // Whether the header can describe GSO inside a tunnel.
  bool has_tunnel_offloads() const { return header_size_ == sizeof(VirtioHeader); }

  // Fills `frame`, which has the room of PacketPool::kLargeFrame, and notes its Offload.
  Outcome read(int descriptor, const Packet& frame) const;
  // False if the host refused it.
  bool write(int descriptor, const HostFrame& frame) const;

 private:
  size_t header_size_ = VirtioHeader::kShortSize;
};

}  // namespace ipoib
