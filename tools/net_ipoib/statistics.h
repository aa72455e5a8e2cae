// A port's counts, as rte_eth_stats and as xstats. They only rise, so a reset is a baseline.
#pragma once

#include "netif/host/dpdk/pmd/rx_queue.h"
#include "netif/host/dpdk/pmd/tx_queue.h"
#include "tools/ipoibd/options.h"

struct rte_eth_stats;
struct rte_eth_xstat;
struct rte_eth_xstat_name;

namespace ipoib::dpdk {

struct Totals {
  struct OfQueue {
    uint64_t packets = 0;
    uint64_t bytes = 0;
  };

  void add(unsigned index, const RxQueue& queue);
  void add(unsigned index, const TxQueue& queue);

  Counters link;
  std::array<OfQueue, Options::kMaxQueues> rx{};
  std::array<OfQueue, Options::kMaxQueues> tx{};
  uint64_t allocation_failures = 0;
  // Frames that were still in a queue when the port stopped.
  uint64_t unread = 0;
  uint64_t unsent = 0;
};

void write_stats(const Totals& now, const Totals& baseline, rte_eth_stats& stats);

// The link's counters, under the names that `ipoibctl stats` has. Each name ends with a zero.
std::span<const std::string_view> xstat_names();
// These need room for all of them.
void write_xstat_names(rte_eth_xstat_name* names);
void write_xstats(const Totals& now, const Totals& baseline, rte_eth_xstat* xstats);

}  // namespace ipoib::dpdk
