// One ethdev, from probe to close. It is on the fabric all that time, unless the program sets its
// link down. Its calls throw Error, and one thread at a time may make them.
#pragma once

#include <ethdev_driver.h>

#include <mutex>
#include <set>

#include "tools/net_ipoib/bursts.h"
#include "tools/net_ipoib/link_events.h"
#include "tools/net_ipoib/port_link.h"
#include "tools/net_ipoib/statistics.h"

namespace ipoib::dpdk {

class EthdevPort {
 public:
  static constexpr size_t kMaxQueues = Options::kMaxQueues;
  // Groups that are named, and groups that the list of multicast MACs stands for.
  static constexpr size_t kMaxJoined = 256;
  static constexpr size_t kMaxListed = 384;
  // How long stop() waits for what has been taken to leave.
  static constexpr Duration kStopLimit = 1s;

  EthdevPort(rte_eth_dev& device, Options options);
  EthdevPort(const EthdevPort&) = delete;
  EthdevPort& operator=(const EthdevPort&) = delete;
  ~EthdevPort();

  static EthdevPort& of(const rte_eth_dev* device) {
    return *static_cast<EthdevPort*>(device->process_private);
  }
  // Whoever calls holds it. Bursts do not.
  std::mutex& mutex() { return mutex_; }
  // Any thread may use it at any time.
  LinkEvents& events() { return events_; }

  // Takes up the device's dev_conf. A new number of queues makes a new link, and so a new QPN.
  void configure();
  void set_up_rx_queue(uint16_t index, uint16_t descriptors, rte_mempool& pool);
  void set_up_tx_queue(uint16_t index, uint16_t descriptors);
  void release_rx_queue(uint16_t index);
  void release_tx_queue(uint16_t index);
  void start();
  void stop();

  void set_up(bool is_up);
  void set_mtu(uint16_t mtu);
  void set_mac(const Mac& mac);
  void set_multicast_list(std::span<const Mac> macs);
  void set_member(const IpAddress& group, bool is_member);
  // As rte_pmd_ipoib_adopt().
  void adopt(rte_mempool& pool, std::optional<Counters>& last_counters) {
    pool_ = &pool;
    last_counters_ = &last_counters;
  }
  const RssSettings& rss() const { return rss_; }
  void set_rss(const RssSettings& rss);

  // Empty with carrier.
  std::string why_no_carrier();
  // Since the port was made.
  Totals totals();
  // What those were at the last reset.
  Totals& baseline() { return baseline_; }

 private:
  PortLink& link();
  void close_link();
  void apply_settings();
  std::shared_ptr<const Rss> make_rss() const;
  bool has_sent_all();
  void follow_mtu();

  rte_eth_dev& device_;
  std::mutex mutex_;
  Options options_;
  PortSettings settings_;
  std::set<IpAddress> joined_;
  std::set<IpAddress> listed_;
  RssSettings rss_;
  rte_mempool* pool_ = nullptr;
  std::optional<Counters>* last_counters_ = nullptr;
  // Of the links and queues that have gone.
  Totals earlier_;
  Totals baseline_;

  LinkEvents events_;
  std::array<std::unique_ptr<BurstContext<RxQueue>>, kMaxQueues> rx_;
  std::array<std::unique_ptr<BurstContext<TxQueue>>, kMaxQueues> tx_;
  // Null after a stop that had to end it, until it is needed again.
  std::unique_ptr<PortLink> link_;
};

}  // namespace ipoib::dpdk
