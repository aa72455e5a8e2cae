// A port's link status, and the events that tell the program of it. Callbacks run on DPDK's
// interrupt thread, as a NIC's do, so they may call the port. Any thread may use this.
#pragma once

#include <ethdev_driver.h>

#include "netif/host/dpdk/pmd/port_front.h"

namespace ipoib::dpdk {

class LinkEvents {
 public:
  explicit LinkEvents(rte_eth_dev& device) : device_(device) {}
  LinkEvents(const LinkEvents&) = delete;
  LinkEvents& operator=(const LinkEvents&) = delete;
  ~LinkEvents() { cancel(); }

  void note(const PortState& state);
  // Only a port that is started raises events. One for a link that is up comes at once.
  void set_enabled(bool is_enabled);
  // Returns once no callback is under way, unless it is called from one.
  void cancel();

  bool has_carrier() const { return speed_ != RTE_ETH_SPEED_NUM_NONE; }
  bool is_lost() const { return is_lost_; }

 private:
  static void raise_link_change(void* device);
  static void raise_removal(void* device);

  rte_eth_dev& device_;
  std::atomic<bool> is_enabled_ = false;
  // None without carrier.
  std::atomic<uint32_t> speed_ = RTE_ETH_SPEED_NUM_NONE;
  std::atomic<bool> is_lost_ = false;
};

}  // namespace ipoib::dpdk
