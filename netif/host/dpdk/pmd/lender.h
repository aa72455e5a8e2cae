// Lends mbufs to the link, so that the adapter reads them where they are. It registers each pool
// that it meets. Whoever has the link's queue uses it.
#pragma once

#include <deque>

#include "datapath/host_memory.h"
#include "netif/host/dpdk/pmd/mbuf_ring.h"

namespace ipoib::dpdk {

class Lender {
 public:
  // A shorter frame is cheaper to copy.
  static constexpr size_t kShortestLoan = 512;
  // Frames from further pools are copied.
  static constexpr size_t kMaxPools = 16;

  // Call it from any thread, before a pool's memory can be used for anything else.
  static void note_pool_freed() { ++pools_freed_; }

  // Each mbuf is pushed to `returned` when its loan has ended.
  Lender(size_t most_loans, const MbufRing& returned);

  // Call it before each batch.
  void forget_freed_pools(HostMemory& memory);
  // Empty if the frame has to be copied.
  Packet lend(rte_mbuf& mbuf, PacketPool& pool, HostMemory& memory);
  size_t outstanding() const { return loans_.size() - spare_.size(); }
  // Later batches register their pools again. False if that has to wait for loans to end.
  bool forget_pools(HostMemory& memory);

 private:
  // The link changes nothing of a lent frame but so many bytes at its start. They are put back,
  // since some programs fill a pool's mbufs once and send them again and again.
  static constexpr size_t kSavedSize = 96;

  struct MbufLoan final : Loan {
    explicit MbufLoan(Lender& owner) : lender(owner) {}
    void end() override;

    Lender& lender;
    rte_mbuf* mbuf = nullptr;
    std::array<uint8_t, kSavedSize> saved{};
  };

  static bool changes_only_headers(const rte_mbuf& mbuf, Bytes frame);
  void register_pool(rte_mempool& pool, HostMemory& memory);

  static inline std::atomic<uint64_t> pools_freed_ = 0;

  const MbufRing& returned_;
  std::deque<MbufLoan> loans_;
  std::vector<MbufLoan*> spare_;
  std::vector<const rte_mempool*> pools_;
  uint64_t pools_freed_seen_ = pools_freed_;
  // The pools are to be forgotten, and nothing is lent until they are.
  bool is_stale_ = false;
};

}  // namespace ipoib::dpdk
