// One queue of the host side, which speaks Ethernet. Only that queue's thread calls it, and each
// call carries a batch.
#pragma once

#include "datapath/counters.h"
#include "datapath/packet.h"

namespace ipoib {

// A frame for the host, valid during one call.
struct HostFrame {
  Offload offload{};
  // The first holds all the headers.
  std::span<const Bytes> pieces;
};

class HostQueue : public NonMovable {
 public:
  // Appends a bounded batch of Ethernet frames, each with its Offload noted. Reads none without a
  // large buffer to put it in. Counts each that it reads, and each that it drops; true if any.
  virtual bool read_frames(PacketPool& pool, PacketList& frames, Counters& counters) = 0;
  // Never waits. Returns how many the host refused.
  virtual size_t write_frames(std::span<const HostFrame> frames) = 0;

  // write_frames(), with each frame counted.
  void deliver(std::span<const HostFrame> frames, Counters& counters) {
    if (frames.empty()) return;
    const size_t refused = write_frames(frames);
    counters.add(Count::kRxHostFrames, frames.size() - refused);
    counters.add(Drop::kRxHostRefused, refused);
  }
};

}  // namespace ipoib
