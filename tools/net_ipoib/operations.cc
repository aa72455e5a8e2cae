#include "tools/net_ipoib/operations.h"

#include "tools/net_ipoib/attempt.h"
#include "tools/net_ipoib/ethdev_port.h"

namespace ipoib::dpdk {
namespace {

constexpr uint16_t kUsualDescriptors = 1024;
constexpr rte_eth_desc_lim kDescriptorLimits{.nb_max = 16384,
                                             .nb_min = 1,
                                             .nb_align = 1,
                                             .nb_seg_max = UINT16_MAX,
                                             .nb_mtu_seg_max = UINT16_MAX};
// How long rte_eth_link_get() waits for a link that is down.
constexpr Duration kLinkWait = 1s;

template <typename Action>
int with_port(rte_eth_dev* device, Action action) {
  EthdevPort& port = EthdevPort::of(device);
  const std::scoped_lock lock(port.mutex());
  return attempt(device->data->name, [&] { action(port); });
}

Mac mac_of(const rte_ether_addr& address) { return Mac::parse(address.addr_bytes, 0); }

int describe(rte_eth_dev* device, rte_eth_dev_info* info) {
  info->min_mtu = kSmallestIpv4Mtu;
  info->max_mtu = kConnectedMtu;
  info->max_rx_pktlen = RTE_ETHER_HDR_LEN + kConnectedMtu + RTE_ETHER_CRC_LEN;
  info->min_rx_bufsize = RTE_ETHER_MIN_LEN;
  info->max_mac_addrs = 1;
  info->max_rx_queues = info->max_tx_queues = EthdevPort::kMaxQueues;
  info->rx_desc_lim = info->tx_desc_lim = kDescriptorLimits;
  info->default_rxportconf.ring_size = info->default_txportconf.ring_size = kUsualDescriptors;
  info->default_rxconf.rx_drop_en = 1;

  info->rx_offload_capa =
      RTE_ETH_RX_OFFLOAD_CHECKSUM | RTE_ETH_RX_OFFLOAD_SCATTER | RTE_ETH_RX_OFFLOAD_RSS_HASH;
  info->tx_offload_capa = RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM |
                          RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_TSO |
                          RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM |
                          RTE_ETH_TX_OFFLOAD_OUTER_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO |
                          RTE_ETH_TX_OFFLOAD_GENEVE_TNL_TSO | RTE_ETH_TX_OFFLOAD_UDP_TNL_TSO;
  info->flow_type_rss_offloads = RssSettings::kAllTypes;
  info->hash_key_size = RssSettings::kKeySize;
  info->reta_size = RssSettings::kTableSize;

  rte_eth_link link{};
  rte_eth_linkstatus_get(device, &link);
  info->speed_capa = rte_eth_speed_bitflag(link.link_speed, RTE_ETH_LINK_FULL_DUPLEX);
  return 0;
}

constexpr std::array<uint32_t, 12> kPacketTypes = {
    RTE_PTYPE_L2_ETHER, RTE_PTYPE_L2_ETHER_ARP, RTE_PTYPE_L3_IPV4,    RTE_PTYPE_L3_IPV4_EXT,
    RTE_PTYPE_L3_IPV6,  RTE_PTYPE_L3_IPV6_EXT,  RTE_PTYPE_L4_TCP,     RTE_PTYPE_L4_UDP,
    RTE_PTYPE_L4_ICMP,  RTE_PTYPE_L4_FRAG,      RTE_PTYPE_L4_NONFRAG, RTE_PTYPE_UNKNOWN};

// DPDK 22.11 reads up to RTE_PTYPE_UNKNOWN, and 24.11 asks for a count. The table's type picks one.
[[maybe_unused]] const uint32_t* packet_types(rte_eth_dev* /*device*/) {
  return kPacketTypes.data();
}

[[maybe_unused]] const uint32_t* packet_types(rte_eth_dev* /*device*/, size_t* count) {
  *count = kPacketTypes.size() - 1;
  return kPacketTypes.data();
}

// The status is always current.
int update_link(rte_eth_dev* device, int waits) {
  const LinkEvents& events = EthdevPort::of(device).events();
  const TimePoint give_up_at = clock_now() + kLinkWait;
  while (waits != 0 && !events.has_carrier() && clock_now() < give_up_at)
    std::this_thread::sleep_for(1ms);
  return 0;
}

int close(rte_eth_dev* device) {
  delete &EthdevPort::of(device);
  device->process_private = nullptr;
  return 0;
}

void refuse_deferred_start(uint8_t is_deferred) {
  if (is_deferred != 0) throw Refusal(ENOTSUP, "its queues start and stop only with the port");
}

void add_life_cycle(eth_dev_ops& table) {
  table.dev_infos_get = describe;
  table.dev_supported_ptypes_get = packet_types;
  table.dev_configure = [](rte_eth_dev* device) {
    return with_port(device, std::mem_fn(&EthdevPort::configure));
  };
  table.dev_start = [](rte_eth_dev* device) {
    return with_port(device, std::mem_fn(&EthdevPort::start));
  };
  table.dev_stop = [](rte_eth_dev* device) {
    return with_port(device, std::mem_fn(&EthdevPort::stop));
  };
  table.dev_close = close;
  table.is_removed = [](rte_eth_dev* device) {
    return EthdevPort::of(device).events().is_lost() ? 1 : 0;
  };
  table.link_update = update_link;
  table.dev_set_link_up = [](rte_eth_dev* device) {
    return with_port(device, [](EthdevPort& port) { port.set_up(true); });
  };
  table.dev_set_link_down = [](rte_eth_dev* device) {
    return with_port(device, [](EthdevPort& port) { port.set_up(false); });
  };
}

void add_queues(eth_dev_ops& table) {
  table.rx_queue_setup = [](rte_eth_dev* device, uint16_t index, uint16_t descriptors,
                            unsigned /*socket*/, const rte_eth_rxconf* conf, rte_mempool* pool) {
    return with_port(device, [&](EthdevPort& port) {
      refuse_deferred_start(conf->rx_deferred_start);
      if (pool == nullptr) throw Refusal(ENOTSUP, "a receive queue takes exactly one pool");
      port.set_up_rx_queue(index, descriptors, *pool);
    });
  };
  table.tx_queue_setup = [](rte_eth_dev* device, uint16_t index, uint16_t descriptors,
                            unsigned /*socket*/, const rte_eth_txconf* conf) {
    return with_port(device, [&](EthdevPort& port) {
      refuse_deferred_start(conf->tx_deferred_start);
      port.set_up_tx_queue(index, descriptors);
    });
  };
  table.rx_queue_release = [](rte_eth_dev* device, uint16_t index) {
    with_port(device, [&](EthdevPort& port) { port.release_rx_queue(index); });
  };
  table.tx_queue_release = [](rte_eth_dev* device, uint16_t index) {
    with_port(device, [&](EthdevPort& port) { port.release_tx_queue(index); });
  };
  table.rxq_info_get = [](rte_eth_dev* device, uint16_t index, rte_eth_rxq_info* info) {
    const auto& rx = *static_cast<BurstContext<RxQueue>*>(device->data->rx_queues[index]);
    info->mp = rx.queue.config().pool;
    info->nb_desc = rx.queue.config().descriptors;
    info->scattered_rx = device->data->scattered_rx;
    info->conf.rx_drop_en = 1;
    info->conf.offloads = device->data->dev_conf.rxmode.offloads;
  };
  table.txq_info_get = [](rte_eth_dev* device, uint16_t index, rte_eth_txq_info* info) {
    const auto& tx = *static_cast<BurstContext<TxQueue>*>(device->data->tx_queues[index]);
    info->nb_desc = tx.queue.descriptors();
    info->conf.offloads = device->data->dev_conf.txmode.offloads;
  };
  table.tx_done_cleanup = free_spent_mbufs;
}

void add_addresses(eth_dev_ops& table) {
  table.mtu_set = [](rte_eth_dev* device, uint16_t mtu) {
    return with_port(device, [&](EthdevPort& port) { port.set_mtu(mtu); });
  };
  table.mac_addr_set = [](rte_eth_dev* device, rte_ether_addr* address) {
    return with_port(device, [&](EthdevPort& port) { port.set_mac(mac_of(*address)); });
  };
  table.set_mc_addr_list = [](rte_eth_dev* device, rte_ether_addr* addresses, uint32_t count) {
    return with_port(device, [&](EthdevPort& port) {
      std::vector<Mac> macs;
      std::ranges::transform(std::span(addresses, count), std::back_inserter(macs), mac_of);
      port.set_multicast_list(macs);
    });
  };
  // The port filters nothing. As on a switch, all that the fabric sends it is meant for it.
  table.promiscuous_enable = table.promiscuous_disable = table.allmulticast_enable =
      table.allmulticast_disable = [](rte_eth_dev* /*device*/) { return 0; };
}

// Calls visit(entry of the table, entry of the groups) for those that the masks select.
template <typename Visit>
void for_each_selected(RssSettings& rss, rte_eth_rss_reta_entry64* groups, uint16_t size,
                       Visit visit) {
  if (size != rss.table.size())
    throw Refusal(EINVAL, fmt::format("its RSS table has {} entries", rss.table.size()));
  for (size_t entry = 0; entry < size; ++entry) {
    rte_eth_rss_reta_entry64& group = groups[entry / RTE_ETH_RETA_GROUP_SIZE];
    const size_t place = entry % RTE_ETH_RETA_GROUP_SIZE;
    if ((group.mask >> place & 1U) != 0) visit(rss.table[entry], group.reta[place]);
  }
}

void add_rss(eth_dev_ops& table) {
  table.rss_hash_update = [](rte_eth_dev* device, rte_eth_rss_conf* conf) {
    return with_port(device, [&](EthdevPort& port) {
      RssSettings rss = port.rss();
      update(rss, *conf);
      port.set_rss(rss);
    });
  };
  table.rss_hash_conf_get = [](rte_eth_dev* device, rte_eth_rss_conf* conf) {
    return with_port(device, [&](EthdevPort& port) {
      const RssSettings& rss = port.rss();
      if (conf->rss_key != nullptr) {
        // A length of 0 stands for the usual 40.
        if (conf->rss_key_len != 0 && conf->rss_key_len < rss.key.size())
          throw Refusal(EINVAL, fmt::format("its RSS key has {} bytes", rss.key.size()));
        std::ranges::copy(rss.key, conf->rss_key);
      }
      conf->rss_key_len = RssSettings::kKeySize;
      conf->rss_hf = rss.types;
    });
  };
  // DPDK has checked that each entry names a queue.
  table.reta_update = [](rte_eth_dev* device, rte_eth_rss_reta_entry64* groups, uint16_t size) {
    return with_port(device, [&](EthdevPort& port) {
      RssSettings rss = port.rss();
      for_each_selected(rss, groups, size,
                        [](uint8_t& own, uint16_t given) { own = static_cast<uint8_t>(given); });
      port.set_rss(rss);
    });
  };
  table.reta_query = [](rte_eth_dev* device, rte_eth_rss_reta_entry64* groups, uint16_t size) {
    return with_port(device, [&](EthdevPort& port) {
      RssSettings rss = port.rss();
      for_each_selected(rss, groups, size, [](uint8_t own, uint16_t& asked) { asked = own; });
    });
  };
}

void add_statistics(eth_dev_ops& table) {
  table.stats_get = [](rte_eth_dev* device, rte_eth_stats* stats) {
    return with_port(
        device, [&](EthdevPort& port) { write_stats(port.totals(), port.baseline(), *stats); });
  };
  table.stats_reset = table.xstats_reset = [](rte_eth_dev* device) {
    return with_port(device, [](EthdevPort& port) { port.baseline() = port.totals(); });
  };
  // With too little room, each only says how many there are.
  table.xstats_get_names = [](rte_eth_dev* /*device*/, rte_eth_xstat_name* names, unsigned room) {
    if (names != nullptr && room >= xstat_names().size()) write_xstat_names(names);
    return static_cast<int>(xstat_names().size());
  };
  table.xstats_get = [](rte_eth_dev* device, rte_eth_xstat* xstats, unsigned room) {
    const int result = with_port(device, [&](EthdevPort& port) {
      if (xstats != nullptr && room >= xstat_names().size())
        write_xstats(port.totals(), port.baseline(), xstats);
    });
    return result != 0 ? result : static_cast<int>(xstat_names().size());
  };
}

}  // namespace

const eth_dev_ops& operations() {
  static const eth_dev_ops table = [] {
    eth_dev_ops all{};
    for (const auto add : {add_life_cycle, add_queues, add_addresses, add_rss, add_statistics})
      add(all);
    return all;
  }();
  return table;
}

}  // namespace ipoib::dpdk
