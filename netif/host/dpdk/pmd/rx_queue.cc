#include "netif/host/dpdk/pmd/rx_queue.h"

#include <bit>

#include "datapath/os/clock.h"

namespace ipoib::dpdk {
namespace {

// An empty ring takes a record of nearly half its size.
constexpr size_t kSmallestRing = 2 * PacketPool::kLargeFrame + 1024;

void** as_objects(Mbufs mbufs) { return reinterpret_cast<void**>(mbufs.data()); }

}  // namespace

RxQueue::RxQueue(const Config& config)
    : config_(config),
      segment_size_(rte_pktmbuf_data_room_size(config.pool) - size_t{RTE_PKTMBUF_HEADROOM}) {}

void RxQueue::start(unsigned link_queues) {
  const size_t size = std::max(config_.descriptors * kBytesPerDescriptor, kSmallestRing);
  while (rings_.size() < link_queues) rings_.emplace_back(std::bit_ceil(size));
}

size_t RxQueue::stop() {
  size_t waiting = 0;
  for (const Ring& ring : rings_) waiting += ring.pushed - ring.popped;
  rings_.clear();
  return waiting;
}

bool RxQueue::push(unsigned link_queue, Bytes frame, const RxMeta& meta, TimePoint stamp) {
  Ring& ring = rings_[link_queue];
  if (ring.pushed - ring.popped.load(std::memory_order_relaxed) >= config_.descriptors)
    return false;
  const MutableBytes record = ring.frames.reserve(sizeof(Header) + frame.size());
  if (record.empty()) return false;
  new (record.data()) Header{meta, stamp};
  store_bytes(record, sizeof(Header), frame);
  ring.frames.commit();
  ++ring.pushed;
  return true;
}

// A flow changes rings when its sender changes transport, and its last frame in the old ring is
// pushed before its first in the new one is stamped. So by `before` the older one is visible too.
RxQueue::Ring* RxQueue::find_oldest(TimePoint before) {
  Ring* oldest = nullptr;
  for (Ring& ring : rings_) {
    const Bytes record = ring.frames.front();
    if (record.empty()) continue;
    const TimePoint stamp = reinterpret_cast<const Header*>(record.data())->stamp;
    if (stamp >= before) continue;
    before = stamp;
    oldest = &ring;
  }
  return oldest;
}

size_t RxQueue::pop(Mbufs room) {
  if (is_empty()) return 0;
  const TimePoint now = clock_now();
  size_t count = 0;
  while (Ring* ring = find_oldest(now)) {
    // Those with one stamp came in one batch, so no other ring has anything to go between them.
    Bytes record = ring->frames.front();
    const auto header = [&record] { return reinterpret_cast<const Header*>(record.data()); };
    for (const TimePoint stamp = header()->stamp; !record.empty() && header()->stamp == stamp;
         record = ring->frames.front()) {
      if (count == room.size() || !allocate(room.subspan(count, 1))) return count;
      if (!fill(*room[count], record.subspan(sizeof(Header)), header()->meta)) {
        put_back(room.subspan(count, 1));
        return count;
      }
      ++count;
      ring->frames.pop();
      ring->popped.store(ring->popped.load(std::memory_order_relaxed) + 1,
                         std::memory_order_relaxed);
    }
  }
  return count;
}

bool RxQueue::allocate(Mbufs room) {
  if (rte_mempool_get_bulk(config_.pool, as_objects(room), static_cast<unsigned>(room.size())) == 0)
    return true;
  count_failure();
  return false;
}

void RxQueue::put_back(Mbufs mbufs) const {
  if (mbufs.empty()) return;
  rte_mempool_put_bulk(config_.pool, as_objects(mbufs), static_cast<unsigned>(mbufs.size()));
}

bool RxQueue::fill_chain(rte_mbuf& mbuf, Bytes frame) {
  mbuf.pkt_len = mbuf.data_len = 0;
  if (append_to(mbuf, frame)) return true;
  rte_pktmbuf_free(std::exchange(mbuf.next, nullptr));
  mbuf.nb_segs = 1;
  count_failure();
  return false;
}

}  // namespace ipoib::dpdk
