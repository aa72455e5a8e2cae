// rte_eth_rx_burst() and rte_eth_tx_burst(). Each takes the turns of the link's queue of its
// number.
#pragma once

#include "netif/host/dpdk/pmd/port_queue.h"
#include "netif/runtime/shared_loop.h"

namespace ipoib::dpdk {

// What DPDK passes to a burst. The pointers are set while the port is started.
template <typename Queue>
struct BurstContext {
  template <typename... Arguments>
  explicit BurstContext(const Arguments&... arguments) : queue(arguments...) {}

  Queue queue;
  PortQueue* host = nullptr;
  SharedLoop* loop = nullptr;
};

uint16_t receive_burst(void* context, rte_mbuf** mbufs, uint16_t count);
uint16_t transmit_burst(void* context, rte_mbuf** mbufs, uint16_t count);
uint16_t prepare_burst(void* context, rte_mbuf** mbufs, uint16_t count);
int free_spent_mbufs(void* context, uint32_t most);

}  // namespace ipoib::dpdk
