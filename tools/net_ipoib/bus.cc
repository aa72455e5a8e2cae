// The driver's place on DPDK's virtual bus. The EAL loads it into every DPDK program, so until a
// device is probed it does no more than register.
#include <bus_vdev_driver.h>
#include <rte_malloc.h>

#include "tools/net_ipoib/attempt.h"
#include "tools/net_ipoib/devargs.h"
#include "tools/net_ipoib/ethdev_port.h"
#include "tools/net_ipoib/operations.h"

namespace ipoib::dpdk {
namespace {

void watch_pools() {
  const auto note = [](rte_mempool_event event, rte_mempool* /*pool*/, void* /*unused*/) {
    if (event == RTE_MEMPOOL_EVENT_DESTROY) Lender::note_pool_freed();
  };
  static rte_mempool_event_callback* const callback = note;
  if (rte_mempool_event_callback_register(callback, nullptr) != 0 && rte_errno != EEXIST)
    throw_system_error(rte_errno, "follow DPDK's pools");
}

void make_port(rte_vdev_device& vdev) {
  if (rte_eal_process_type() != RTE_PROC_PRIMARY)
    throw Refusal(ENOTSUP, "only the primary process can use this port");
  const char* name = rte_vdev_device_name(&vdev);
  Options options = parse_devargs(name, rte_vdev_device_args(&vdev));
  log_to_dpdk();
  watch_pools();

  std::unique_ptr<rte_eth_dev, decltype(&rte_eth_dev_release_port)> device(
      rte_eth_dev_allocate(name), rte_eth_dev_release_port);
  if (!device) throw Refusal(ENOSPC, "DPDK has all the ports that it can hold; close one");
  rte_eth_dev_data& data = *device->data;
  data.mac_addrs = static_cast<rte_ether_addr*>(rte_zmalloc(name, sizeof(rte_ether_addr), 0));
  if (data.mac_addrs == nullptr) throw Refusal(ENOMEM, "DPDK has no memory left; raise -m");
  data.numa_node = vdev.device.numa_node;
  data.dev_flags = RTE_ETH_DEV_INTR_LSC | RTE_ETH_DEV_INTR_RMV | RTE_ETH_DEV_AUTOFILL_QUEUE_XSTATS;
  device->device = &vdev.device;
  device->dev_ops = &operations();
  device->rx_pkt_burst = receive_burst;
  device->tx_pkt_burst = transmit_burst;
  device->tx_pkt_prepare = prepare_burst;
  device->process_private = new EthdevPort(*device, std::move(options));
  rte_eth_dev_probing_finish(device.release());
}

int probe(rte_vdev_device* vdev) {
  return attempt(rte_vdev_device_name(vdev), [vdev] { make_port(*vdev); });
}

// The program may have closed the port, or may not even have stopped it.
int remove(rte_vdev_device* vdev) {
  const rte_eth_dev* device = rte_eth_dev_allocated(rte_vdev_device_name(vdev));
  if (device == nullptr) return 0;
  const uint16_t id = device->data->port_id;
  if (device->data->dev_started != 0) rte_eth_dev_stop(id);
  return rte_eth_dev_close(id);
}

constinit rte_vdev_driver driver{.next = {},
                                 .driver = {},
                                 .probe = probe,
                                 .remove = remove,
                                 .dma_map = nullptr,
                                 .dma_unmap = nullptr,
                                 .drv_flags = 0};

}  // namespace

RTE_PMD_REGISTER_VDEV(net_ipoib, driver);

}  // namespace ipoib::dpdk
