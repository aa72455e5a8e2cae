// One queue of the host side, which speaks Ethernet. Only that queue's thread calls it, and each
// call carries a batch.
#pragma once

#include "datapath/counters.h"
#include "datapath/packet.h"
#include "netif/host/steering_table.h"

namespace ipoib {

// A frame for the host, valid during one call.
struct HostFrame {
  Offload offload{};
  // The first holds all the headers.
  std::span<const Bytes> pieces;
};

// One bit for each of a queue's rings.
using RingSet = uint32_t;
constexpr RingSet bit_of(size_t ring) { return RingSet{1} << ring; }
static_assert(SteeringTable::kMaxRingsPerQueue <= 8 * sizeof(RingSet));

class HostQueue : public NonMovable {
 public:
  // Where the host's frames wait until we read them. Each ring is first in, first out.
  struct Rings {
    size_t count = 1;
    // Null with one ring.
    SteeringTable* steering = nullptr;
    // A full ring makes the senders wait. Otherwise it drops.
    bool push_back = true;
  };

  virtual Rings rings() const { return {}; }
  // Those that may hold frames.
  virtual RingSet readable_rings() const { return 1; }

  // Appends a bounded batch of Ethernet frames, each with its Offload noted. It stops at the frame
  // whose cost reaches `bytes`, if it can. Reads none without a large buffer to put it in. Counts
  // each that it reads, and each that it drops; true if any.
  virtual bool read_frames(size_t ring, size_t bytes, PacketPool& pool, PacketList& frames,
                           Counters& counters) = 0;

  // How many packets it would take now. The rest wait in the adapter's buffers.
  virtual size_t receive_room() const { return SIZE_MAX; }
  // Whether it spreads received flows over its queues itself.
  virtual bool has_rss() const { return false; }
  // Never waits. Returns how many the host refused.
  virtual size_t write_frames(std::span<const HostFrame> frames) = 0;
  // What those count under as well.
  virtual std::optional<Count> refusal_cause() const { return std::nullopt; }

  // write_frames(), with each frame counted.
  void deliver(std::span<const HostFrame> frames, Counters& counters) {
    if (frames.empty()) return;
    const size_t refused = write_frames(frames);
    counters.add(Count::kRxHostFrames, frames.size() - refused);
    if (refused == 0) return;
    counters.add(Drop::kRxHostRefused, refused);
    if (const auto cause = refusal_cause()) counters.add(*cause, refused);
  }
};

}  // namespace ipoib
