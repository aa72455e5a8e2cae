// A further queue of a multi-queue TAP, for a thread of its own.
#pragma once

#include "netif/host/front.h"
#include "netif/host/tap/tap_device.h"

namespace ipoib {

class FurtherTapQueue final : public FrontQueue {
 public:
  explicit FurtherTapQueue(TapDevice device) : device_(std::move(device)) {
    device_.freeze_carrier();
  }

  bool receive(PacketPool& pool, PacketList& frames, Counters& counters) override {
    return device_.receive(pool, frames, counters);
  }
  size_t deliver(std::span<const HostFrame> frames) override { return device_.deliver(frames); }
  std::optional<IpAddress> neighbour_at(const Mac& mac) override;

  int descriptor() const override { return device_.descriptor(); }
  void note_readable() override { device_.note_readable(); }
  const TapDevice& device() const { return device_; }

 private:
  TapDevice device_;
};

}  // namespace ipoib
