// Mbufs on their way from one thread to another.
#pragma once

#include <rte_ring.h>

#include "datapath/base/mapping.h"
#include "netif/host/dpdk/mbufs.h"

namespace ipoib::dpdk {

class MbufRing {
 public:
  // It is not in DPDK's memory, where it would need a name that no other ring has.
  explicit MbufRing(unsigned capacity)
      : memory_(Mapping::anonymous(rte_ring_get_memsize(rte_align32pow2(capacity + 1)))) {
    rte_ring_init(ring(), "", capacity, RING_F_SP_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ);
  }

  // The caller makes sure that there is room.
  void push(Mbufs mbufs) const {
    const auto count = static_cast<unsigned>(mbufs.size());
    const unsigned pushed = rte_ring_sp_enqueue_bulk(ring(), objects(mbufs), count, nullptr);
    IPOIB_CHECK(pushed == count);
  }
  Mbufs pop(Mbufs room) const {
    return room.first(rte_ring_sc_dequeue_burst(ring(), objects(room),
                                                static_cast<unsigned>(room.size()), nullptr));
  }
  bool empty() const { return rte_ring_empty(ring()) != 0; }

 private:
  static void** objects(Mbufs mbufs) { return reinterpret_cast<void**>(mbufs.data()); }
  rte_ring* ring() const { return reinterpret_cast<rte_ring*>(memory_.data()); }

  Mapping memory_;
};

}  // namespace ipoib::dpdk
