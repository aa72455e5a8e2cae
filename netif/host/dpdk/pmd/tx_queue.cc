#include "netif/host/dpdk/pmd/tx_queue.h"

#include <rte_mempool.h>

namespace ipoib::dpdk {

TxQueue::TxQueue(uint16_t descriptors)
    : descriptors_(descriptors),
      posted_(descriptors),
      spent_(descriptors),
      lender_(descriptors / 2, spent_) {}

size_t TxQueue::post(Mbufs mbufs) {
  if (mbufs.empty()) return 0;
  if (held_ + mbufs.size() > most_held_) free_spent();
  const size_t share =
      std::clamp<size_t>(mbufs.front()->pool->size / kPartsOfPool, 1, descriptors_);
  most_held_ = held_ == 0 ? share : std::max(most_held_, share);
  mbufs = mbufs.first(std::min(mbufs.size(), most_held_ - held_));
  uint64_t total = bytes();
  for (const rte_mbuf* mbuf : mbufs) total += mbuf->pkt_len;
  bytes_.store(total, std::memory_order_relaxed);
  packets_.store(packets() + mbufs.size(), std::memory_order_relaxed);
  held_ += mbufs.size();
  posted_.push(mbufs);
  return mbufs.size();
}

size_t TxQueue::free_spent(size_t most) {
  size_t freed = 0;
  while (freed < most && !spent_.empty()) {
    std::array<rte_mbuf*, kBurst> room;
    const Mbufs spent = spent_.pop(Mbufs(room).first(std::min(kBurst, most - freed)));
    free_mbufs(spent);
    freed += spent.size();
  }
  held_ -= freed;
  return freed;
}

bool TxQueue::read_frames(PacketPool& pool, HostMemory& memory, PacketList& frames,
                          Counters& counters) {
  if (unread_.empty()) unread_ = posted_.pop(batch_);
  if (unread_.empty()) return false;
  lender_.forget_freed_pools(memory);

  size_t copies = 0;
  const size_t count = read_mbufs(unread_, pool, frames, counters, [&](rte_mbuf& mbuf) {
    if (mbuf.data_len >= Lender::kShortestLoan &&
        lender_.outstanding() < mbuf.pool->size / kPartsOfPool / 2) {
      if (Packet frame = lender_.lend(mbuf, pool, memory)) return frame;
    }
    copied_[copies++] = &mbuf;
    return copy_from(mbuf, pool);
  });
  spent_.push(Mbufs(copied_).first(copies));
  counters.add(Count::kTxZeroCopy, count - copies);
  unread_ = unread_.subspan(count);
  return count > 0;
}

bool TxQueue::stop(HostMemory& memory, uint64_t& unsent) {
  do {
    spent_.push(unread_);
    unsent += unread_.size();
  } while (!(unread_ = posted_.pop(batch_)).empty());
  return lender_.forget_pools(memory);
}

}  // namespace ipoib::dpdk
