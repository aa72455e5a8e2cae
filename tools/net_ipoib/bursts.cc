#include "tools/net_ipoib/bursts.h"

#include <rte_errno.h>

namespace ipoib::dpdk {

uint16_t receive_burst(void* context, rte_mbuf** mbufs, uint16_t count) {
  auto& rx = *static_cast<BurstContext<RxQueue>*>(context);
  const Mbufs room(mbufs, count);
  size_t filled = rx.queue.pop(room);
  rx.loop->burst([&] {
    const TimePoint now = clock_now();
    rx.host->begin_rx_burst(room.subspan(filled), now);
    rx.loop->take_turn(now);
    filled += rx.host->end_burst();
  });
  rx.queue.count(filled);
  return static_cast<uint16_t>(filled);
}

uint16_t transmit_burst(void* context, rte_mbuf** mbufs, uint16_t count) {
  // Enough for the longest burst, if the link has room. The rest wait for a later turn.
  constexpr int kMostTurns = 8;
  auto& tx = *static_cast<BurstContext<TxQueue>*>(context);
  const Mbufs offered(mbufs, count);
  size_t taken = tx.queue.post(offered);
  tx.loop->burst([&] {
    const TimePoint now = clock_now();
    tx.host->begin_tx_burst(now);
    for (int turn = 0; turn < kMostTurns && tx.loop->take_turn(now); ++turn) {
      taken += tx.queue.post(offered.subspan(taken));
      if (!tx.queue.has_unread()) break;
    }
    tx.host->end_burst();
  });
  tx.queue.free_spent();
  return static_cast<uint16_t>(taken);
}

// Nothing has to be written into a frame beforehand.
uint16_t prepare_burst(void* /*context*/, rte_mbuf** mbufs, uint16_t count) {
  for (uint16_t index = 0; index < count; ++index) {
    const rte_mbuf& mbuf = *mbufs[index];
    if (!is_refused(mbuf) && mbuf.pkt_len <= PacketPool::kLargeFrame) continue;
    rte_errno = is_refused(mbuf) ? ENOTSUP : EINVAL;
    return index;
  }
  return count;
}

int free_spent_mbufs(void* context, uint32_t most) {
  auto& tx = *static_cast<BurstContext<TxQueue>*>(context);
  return static_cast<int>(tx.queue.free_spent(most == 0 ? SIZE_MAX : most));
}

}  // namespace ipoib::dpdk
