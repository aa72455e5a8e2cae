#include "netif/host/dpdk/pmd/lender.h"

#include <fmt/format.h>
#include <rte_mbuf.h>

#include "datapath/base/error.h"

namespace ipoib::dpdk {
namespace {

// A pool has a chunk for each piece of physical memory, and most of them are neighbours.
std::vector<MutableBytes> areas_of(rte_mempool& pool) {
  std::vector<MutableBytes> chunks;
  const auto add = [](rte_mempool*, void* list, rte_mempool_memhdr* chunk, unsigned) {
    static_cast<decltype(chunks)*>(list)->emplace_back(static_cast<uint8_t*>(chunk->addr),
                                                       chunk->len);
  };
  rte_mempool_mem_iter(&pool, add, &chunks);
  std::ranges::sort(chunks, {}, &MutableBytes::data);

  std::vector<MutableBytes> areas;
  for (const MutableBytes chunk : chunks) {
    if (!areas.empty() && std::to_address(areas.back().end()) == chunk.data()) {
      areas.back() = {areas.back().data(), areas.back().size() + chunk.size()};
    } else {
      areas.push_back(chunk);
    }
  }
  return areas;
}

}  // namespace

Lender::Lender(size_t most_loans, const MbufRing& returned) : returned_(returned) {
  while (loans_.size() < most_loans) spare_.push_back(&loans_.emplace_back(*this));
  pools_.reserve(kMaxPools);
}

// An adapter would go on reading the old pages, whatever is mapped at their address later.
void Lender::forget_freed_pools(HostMemory& memory) {
  const uint64_t freed = pools_freed_.load(std::memory_order_relaxed);
  if (std::exchange(pools_freed_seen_, freed) != freed || is_stale_) forget_pools(memory);
}

bool Lender::forget_pools(HostMemory& memory) {
  is_stale_ = outstanding() > 0;
  if (is_stale_) return false;
  pools_.clear();
  memory.clear();
  return true;
}

void Lender::register_pool(rte_mempool& pool, HostMemory& memory) {
  if (pools_.size() == kMaxPools || std::ranges::count(pools_, &pool) != 0) return;
  pools_.push_back(&pool);
  memory.add(areas_of(pool), fmt::format("the pool {}", printable(pool.name)));
}

// The checksum of plain TCP or UDP lies within the saved bytes. A tunnel's may not.
bool Lender::changes_only_headers(const rte_mbuf& mbuf, Bytes frame) {
  const auto ip = IpHeader::parse(frame.subspan(EthernetHeader::kSize),
                                  EtherType{load16(frame, 2 * Mac::kSize)});
  return ip && (mbuf.ol_flags & kTunnelFlags) == 0 && mbuf.l2_len <= EthernetHeader::kSize &&
         EthernetHeader::kSize + ip->transport_at + tcp::kHeaderSize <= kSavedSize;
}

Packet Lender::lend(rte_mbuf& mbuf, PacketPool& pool, HostMemory& memory) {
  // Nobody else may see the frame while it is changed.
  if (spare_.empty() || is_stale_ || mbuf.nb_segs != 1 || mbuf.pkt_len != mbuf.data_len ||
      !RTE_MBUF_DIRECT(&mbuf) || rte_mbuf_refcnt_read(&mbuf) != 1) {
    return {};
  }
  const MutableBytes frame(data_of(mbuf), mbuf.data_len);
  if (has_offload(mbuf) && !changes_only_headers(mbuf, frame)) return {};
  const auto lkey = memory.lkey_of(frame);
  if (!lkey) {
    register_pool(*mbuf.pool, memory);
    return {};
  }

  MbufLoan& loan = *spare_.back();
  Packet packet = pool.borrow(frame, loan);
  if (!packet) return packet;
  spare_.pop_back();
  loan.lkey = *lkey;
  loan.mbuf = &mbuf;
  copy_apart(loan.saved, frame.first(kSavedSize));
  return packet;
}

void Lender::MbufLoan::end() {
  copy_apart({data_of(*mbuf), kSavedSize}, saved);
  lender.returned_.push({&mbuf, 1});
  lender.spare_.push_back(this);
}

}  // namespace ipoib::dpdk
