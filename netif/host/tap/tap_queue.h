// Reading and writing one queue's frames on a TAP. Only that queue's thread uses it.
#pragma once

#include "netif/host/front.h"
#include "netif/host/tap/tap_device.h"
#include "netif/host/tap/tap_frames.h"

namespace ipoib {

class TapQueue final : public FrontQueue {
 public:
  // `steering` is null with one ring.
  TapQueue(const TapDevice& device, SteeringTable* steering)
      : device_(device),
        rings_{device.ring_count(), steering, device.pushes_back()},
        frames_(device.descriptor()) {}

  void watch(Poller& poller) override;
  Rings rings() const override { return rings_; }
  RingSet readable_rings() const override { return readable_; }
  bool read_frames(size_t ring, size_t bytes, PacketPool& pool, PacketList& frames,
                   Counters& counters) override;
  size_t write_frames(std::span<const HostFrame> frames) override;

 private:
  const TapDevice& device_;
  const Rings rings_;
  TapFrames frames_;
  // A ring is in it from an edge of its descriptor until a read finds nothing. At first all are.
  RingSet readable_ = bit_of(rings_.count - 1) * 2 - 1;
};

}  // namespace ipoib
