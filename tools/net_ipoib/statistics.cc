#include "tools/net_ipoib/statistics.h"

#include <rte_ethdev.h>

namespace ipoib::dpdk {
namespace {

uint64_t drops_in(const Counters& counters, std::string_view prefix) {
  uint64_t sum = 0;
  for (const auto& [name, value] : counters.list()) sum += name.starts_with(prefix) ? value : 0;
  return sum;
}

// As with a NIC, a port that is stopped misses nothing.
uint64_t missed(const Totals& totals) { return totals.link[Count::kRxClientFull] + totals.unread; }

// Nor is a frame that comes just before carrier an error.
uint64_t rx_errors(const Totals& totals) {
  return drops_in(totals.link, "rx_drop_") - totals.link[Drop::kRxHostRefused] -
         totals.link[Drop::kRxNoCarrier];
}

uint64_t tx_errors(const Totals& totals) {
  return drops_in(totals.link, "tx_drop_") + totals.unsent;
}

}  // namespace

void Totals::add(unsigned index, const RxQueue& queue) {
  rx[index].packets += queue.packets();
  rx[index].bytes += queue.bytes();
  allocation_failures += queue.allocation_failures();
}

void Totals::add(unsigned index, const TxQueue& queue) {
  tx[index].packets += queue.packets();
  tx[index].bytes += queue.bytes();
}

void write_stats(const Totals& now, const Totals& baseline, rte_eth_stats& stats) {
  static_assert(Options::kMaxQueues <= RTE_ETHDEV_QUEUE_STAT_CNTRS);
  for (size_t index = 0; index < Options::kMaxQueues; ++index) {
    stats.ipackets += stats.q_ipackets[index] = now.rx[index].packets - baseline.rx[index].packets;
    stats.ibytes += stats.q_ibytes[index] = now.rx[index].bytes - baseline.rx[index].bytes;
    stats.opackets += stats.q_opackets[index] = now.tx[index].packets - baseline.tx[index].packets;
    stats.obytes += stats.q_obytes[index] = now.tx[index].bytes - baseline.tx[index].bytes;
  }
  stats.rx_nombuf = now.allocation_failures - baseline.allocation_failures;
  stats.imissed = missed(now) - missed(baseline);
  stats.ierrors = rx_errors(now) - rx_errors(baseline);
  stats.oerrors = tx_errors(now) - tx_errors(baseline);
}

std::span<const std::string_view> xstat_names() {
  static const std::vector<std::string_view> names = [] {
    std::vector<std::string_view> all;
    for (const auto& [name, value] : Counters().list()) all.push_back(name);
    return all;
  }();
  return names;
}

void write_xstat_names(rte_eth_xstat_name* names) {
  for (const std::string_view name : xstat_names()) {
    *names = {};
    name.copy((names++)->name, RTE_ETH_XSTATS_NAME_SIZE - 1);
  }
}

void write_xstats(const Totals& now, const Totals& baseline, rte_eth_xstat* xstats) {
  const auto values = now.link.list();
  const auto before = baseline.link.list();
  for (size_t index = 0; index < values.size(); ++index)
    xstats[index] = {index, values[index].second - before[index].second};
}

}  // namespace ipoib::dpdk
