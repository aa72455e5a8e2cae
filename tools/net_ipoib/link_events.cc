#include "tools/net_ipoib/link_events.h"

#include <rte_alarm.h>

namespace ipoib::dpdk {
namespace {

// Long enough for rte_eth_dev_start() to return first.
constexpr uint64_t kDelayMicroseconds = 1000;

}  // namespace

void LinkEvents::note(const PortState& state) {
  rte_eth_link link{};
  link.link_duplex = RTE_ETH_LINK_FULL_DUPLEX;
  link.link_autoneg = RTE_ETH_LINK_AUTONEG;
  if (state.has_carrier) {
    link.link_status = RTE_ETH_LINK_UP;
    link.link_speed =
        state.rate > 0 ? static_cast<uint32_t>(state.rate * 1000) : RTE_ETH_SPEED_NUM_UNKNOWN;
  }
  rte_eth_linkstatus_set(&device_, &link);

  if (speed_.exchange(link.link_speed) != link.link_speed && is_enabled_)
    rte_eal_alarm_set(kDelayMicroseconds, raise_link_change, &device_);
  if (!is_lost_.exchange(state.is_lost) && state.is_lost)
    rte_eal_alarm_set(kDelayMicroseconds, raise_removal, &device_);
}

void LinkEvents::set_enabled(bool is_enabled) {
  is_enabled_ = is_enabled;
  if (is_enabled && has_carrier())
    rte_eal_alarm_set(kDelayMicroseconds, raise_link_change, &device_);
}

void LinkEvents::cancel() {
  rte_eal_alarm_cancel(raise_link_change, &device_);
  rte_eal_alarm_cancel(raise_removal, &device_);
}

void LinkEvents::raise_link_change(void* device) {
  auto* ethdev = static_cast<rte_eth_dev*>(device);
  if (ethdev->data->dev_conf.intr_conf.lsc != 0)
    rte_eth_dev_callback_process(ethdev, RTE_ETH_EVENT_INTR_LSC, nullptr);
}

void LinkEvents::raise_removal(void* device) {
  auto* ethdev = static_cast<rte_eth_dev*>(device);
  if (ethdev->data->dev_conf.intr_conf.rmv != 0)
    rte_eth_dev_callback_process(ethdev, RTE_ETH_EVENT_INTR_RMV, nullptr);
}

}  // namespace ipoib::dpdk
