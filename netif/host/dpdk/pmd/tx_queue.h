// One transmit queue of the ethdev. As with a NIC, the lcore posts mbufs, and frees them once they
// are spent. So no other thread touches their pools.
#pragma once

#include "netif/host/dpdk/pmd/lender.h"

namespace ipoib::dpdk {

class TxQueue {
 public:
  // It holds so many mbufs at most. Only half may be lent, since those may wait for a slow peer.
  explicit TxQueue(uint16_t descriptors);
  TxQueue(const TxQueue&) = delete;
  TxQueue& operator=(const TxQueue&) = delete;

  uint16_t descriptors() const { return descriptors_; }

  // For the lcore. It takes the first of them, and returns how many.
  size_t post(Mbufs mbufs);
  // Returns how many it freed.
  size_t free_spent(size_t most = SIZE_MAX);

  // For whoever has the link's queue.
  bool has_unread() const { return !unread_.empty() || !posted_.empty(); }
  // As HostQueue::read_frames().
  bool read_frames(PacketPool& pool, HostMemory& memory, PacketList& frames, Counters& counters);
  bool is_idle() const { return !has_unread() && lender_.outstanding() == 0; }
  // Gives up those that are unread, and adds them to `unsent`. False if some are still lent.
  bool stop(HostMemory& memory, uint64_t& unsent);

  // Any thread may read these.
  uint64_t packets() const { return packets_.load(std::memory_order_relaxed); }
  uint64_t bytes() const { return bytes_.load(std::memory_order_relaxed); }

 private:
  // It holds one such part at most, and lends half of that. Only a burst frees mbufs, and a program
  // that can allocate none may never call again.
  static constexpr size_t kPartsOfPool = 4;

  const uint16_t descriptors_;
  MbufRing posted_;
  MbufRing spent_;

  // The lcore's.
  alignas(64) size_t held_ = 0;
  // By the largest pool that it has met since it held none.
  size_t most_held_ = 0;
  std::atomic<uint64_t> packets_ = 0;
  std::atomic<uint64_t> bytes_ = 0;

  alignas(64) std::array<rte_mbuf*, kBurst> batch_{};
  // Those of the batch that read_frames() copied instead of lending.
  std::array<rte_mbuf*, kBurst> copied_{};
  // The part of that which the link has yet to take.
  Mbufs unread_;
  Lender lender_;
};

}  // namespace ipoib::dpdk
