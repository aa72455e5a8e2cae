// The memory through which the queues tell the host on which of its rings each flow is to wait,
// like a NIC's indirection table. All zeros sends every flow to its queue's first ring.
#pragma once

#include <array>
#include <atomic>

#include "netif/host/flow_hash.h"

namespace ipoib {

// What a frame counts for in limits on memory and work. The kernel's record of it is about that
// large.
inline constexpr size_t kFrameOverhead = 1024;
constexpr size_t cost_of(size_t frame_size) { return frame_size + kFrameOverhead; }

struct SteeringTable {
  static constexpr size_t kBuckets = 65536;
  static constexpr size_t kMaxRingsPerQueue = 32;
  // Of all queues together.
  static constexpr size_t kMaxRings = 128;
  static constexpr unsigned kRingShift = 56;

  // Running totals of cost. The host adds to the first, and the ring's queue writes the second.
  struct Ring {
    alignas(64) std::atomic<uint64_t> arrived;
    alignas(64) std::atomic<uint64_t> taken;
  };

  static size_t bucket_of(uint32_t flow) { return flow % kBuckets; }
  static size_t queue_of(size_t bucket, size_t queues) { return bucket % queues; }

  // The top byte is a ring of the bucket's queue, and the rest counts the bytes that were steered.
  // The host reads and adds in one step, so the count at a change of ring is exact.
  std::array<std::atomic<uint64_t>, kBuckets> buckets;
  // The first queue's, then the second's, and so on.
  std::array<Ring, kMaxRings> rings;
  // The host's own, as in FlowHasher.
  std::array<uint32_t, FlowHasher::kFragmentSlots> fragment_ports;
};

}  // namespace ipoib
