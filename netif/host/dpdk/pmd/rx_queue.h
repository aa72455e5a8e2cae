// One receive queue of the ethdev. Only the lcore that polls it takes mbufs from its pool. A frame
// that any other thread has for it waits here as bytes, in a ring for each of the link's queues.
#pragma once

#include <rte_mbuf.h>

#include <deque>

#include "datapath/base/spsc_ring.h"
#include "netif/host/dpdk/mbufs.h"

namespace ipoib::dpdk {

// What an mbuf says of its frame.
struct RxMeta {
  uint64_t flags = 0;
  uint32_t packet_type = 0;
  uint32_t hash = 0;
};

class RxQueue {
 public:
  // Each ring has room for so many bytes a descriptor, and for one frame of any size.
  static constexpr size_t kBytesPerDescriptor = 2048;

  struct Config {
    rte_mempool* pool = nullptr;
    // How many frames may wait in each ring.
    uint16_t descriptors = 0;
    uint16_t port = 0;
  };

  explicit RxQueue(const Config& config);

  const Config& config() const { return config_; }
  // The most that one mbuf holds.
  size_t segment_size() const { return segment_size_; }
  // Nobody may push or pop during these two. The second returns how many frames were waiting.
  void start(unsigned link_queues);
  size_t stop();

  // For whoever has that queue of the link. False if its ring is full. `stamp` is a time after the
  // frame left the adapter.
  bool push(unsigned link_queue, Bytes frame, const RxMeta& meta, TimePoint stamp);

  // The rest are for the lcore.

  bool is_empty() const {
    return std::ranges::all_of(rings_, [](const Ring& ring) { return ring.frames.empty(); });
  }
  // Fills the first of `room` with frames that have waited, oldest first, and returns how many.
  size_t pop(Mbufs room);

  // All or none. Each must then be filled or put back.
  bool allocate(Mbufs room);
  void put_back(Mbufs mbufs) const;
  // False if it needs a chain, and the pool has too few. It is then as it was.
  bool fill(rte_mbuf& mbuf, Bytes frame, const RxMeta& meta);

  // Any thread may read these.
  uint64_t bytes() const { return bytes_.load(std::memory_order_relaxed); }
  uint64_t packets() const { return packets_.load(std::memory_order_relaxed); }
  uint64_t allocation_failures() const { return failures_.load(std::memory_order_relaxed); }
  // The lcore is about to return these, and has filled no others.
  void count(size_t packets) {
    if (packets == 0) return;
    packets_.store(this->packets() + packets, std::memory_order_relaxed);
    bytes_.store(bytes_filled_, std::memory_order_relaxed);
  }

 private:
  struct Header {
    RxMeta meta;
    TimePoint stamp;
  };

  struct Ring {
    explicit Ring(size_t capacity) : frames(capacity) {}

    SpscRing frames;
    alignas(64) size_t pushed = 0;
    alignas(64) std::atomic<size_t> popped = 0;
  };

  Ring* find_oldest(TimePoint before);
  bool fill_chain(rte_mbuf& mbuf, Bytes frame);
  void count_failure() { failures_.store(allocation_failures() + 1, std::memory_order_relaxed); }

  const Config config_;
  const size_t segment_size_;
  std::deque<Ring> rings_;

  alignas(64) uint64_t bytes_filled_ = 0;
  std::atomic<uint64_t> packets_ = 0;
  std::atomic<uint64_t> bytes_ = 0;
  std::atomic<uint64_t> failures_ = 0;
};

// A free mbuf already has one segment and one reference, so its second cache line is left alone.
inline bool RxQueue::fill(rte_mbuf& mbuf, Bytes frame, const RxMeta& meta) {
  mbuf.data_off = RTE_PKTMBUF_HEADROOM;
  mbuf.port = config_.port;
  mbuf.ol_flags = (mbuf.ol_flags & RTE_MBUF_F_EXTERNAL) | meta.flags;
  mbuf.packet_type = meta.packet_type;
  mbuf.hash.rss = meta.hash;
  if (frame.size() <= segment_size_) {
    mbuf.pkt_len = mbuf.data_len = static_cast<uint16_t>(frame.size());
    copy_apart({data_of(mbuf), frame.size()}, frame);
  } else if (!fill_chain(mbuf, frame)) {
    return false;
  }
  bytes_filled_ += frame.size();
  return true;
}

}  // namespace ipoib::dpdk
