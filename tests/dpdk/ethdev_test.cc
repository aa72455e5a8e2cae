// The driver's ethdev calls, on a port in this very process.
#include <rte_thash.h>
#include <rte_version.h>

#include <atomic>
#include <thread>

#include "tests/dpdk/port.h"

namespace ipoib::lab {
namespace {

using Ethdev = PortTest;
INSTANTIATE_TEST_SUITE_P(, Ethdev, testing::Values("datagram"), ModeTest::name);
class EthdevModes : public PortTest {};
INSTANTIATE_TEST_SUITE_P(, EthdevModes, ModeTest::modes(), ModeTest::name);

rte_eth_conf with_rss() {
  rte_eth_conf conf{};
  conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
  conf.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_TCP;
  return conf;
}

// By DPDK's own Toeplitz code.
uint32_t expected_hash(std::string packet, const std::array<uint8_t, 40>& key) {
  const IpHeader ip = header_of(packet);
  std::vector<uint32_t> words;
  for (const Bytes part :
       {ip.addresses(bytes_of(packet)), ip.transport(bytes_of(packet)).first(4)}) {
    for (size_t at = 0; at < part.size(); at += 4) words.push_back(load32(part, at));
  }
  return rte_softrss(words.data(), static_cast<uint32_t>(words.size()), key.data());
}

TEST_P(Ethdev, RssFollowsItsKeyAndItsTable) {
  const Broadcaster peer(start(a));
  bring_up(3, with_rss());
  alignas(4) std::array<uint8_t, 40> key{};
  rte_eth_rss_conf rss{};
  rss.rss_key = key.data();
  // Later releases refuse a length of zero before the driver sees it.
  rss.rss_key_len = RTE_VERSION < RTE_VERSION_NUM(23, 11, 0, 0) ? 0 : 40;
  ASSERT_EQ(rte_eth_dev_rss_hash_conf_get(id, &rss), 0);

  const auto expect_queues = [&](const auto& queue_of) {
    for (uint16_t port = 1000; port < 1024; ++port) {
      for (const std::string& packet : {ip_packet(a.v4(), b.v4(), udp_with("four", port)),
                                        ip_packet(a.v6(), b.v6(), tcp_with("six", port))}) {
        peer.send(packet);
        const Received received = receive(packet);
        ASSERT_NE(received.flags & RTE_MBUF_F_RX_RSS_HASH, 0U);
        ASSERT_EQ(received.hash, expected_hash(packet, key));
        ASSERT_EQ(received.queue, queue_of(received.hash % 128));
      }
    }
  };
  expect_queues([](size_t entry) { return entry % 3; });

  std::ranges::copy(pattern(key.size()), key.begin());
  ASSERT_EQ(rte_eth_dev_rss_hash_update(id, &rss), 0);
  // Only the first half is selected.
  std::array<rte_eth_rss_reta_entry64, 2> table{{{.mask = UINT64_MAX, .reta = {}}, {}}};
  std::ranges::fill(table[0].reta, 2);
  ASSERT_EQ(rte_eth_dev_rss_reta_update(id, table.data(), 128), 0);
  expect_queues([](size_t entry) { return entry < 64 ? 2 : entry % 3; });

  // Its type is not hashed.
  const std::string other = ip_packet(a.v4(), b.v4(), tcp_with("other"));
  peer.send(other);
  const Received received = receive(other);
  EXPECT_EQ(received.queue, 0);
  EXPECT_EQ(received.flags & RTE_MBUF_F_RX_RSS_HASH, 0U);
  rss.rss_key_len = 39;
  EXPECT_EQ(rte_eth_dev_rss_hash_update(id, &rss), -EINVAL);
  EXPECT_EQ(rte_eth_dev_rss_hash_conf_get(id, &rss), -EINVAL);
}

TEST_P(Ethdev, ListsItsPacketTypes) {
  bring_up(1, {});
  std::vector<uint32_t> types(32);
  ASSERT_EQ(rte_eth_dev_get_supported_ptypes(id, RTE_PTYPE_ALL_MASK, types.data(), 32), 11);
  EXPECT_EQ(types[0], uint32_t{RTE_PTYPE_L2_ETHER});
  EXPECT_EQ(types[10], uint32_t{RTE_PTYPE_L4_NONFRAG});
}

// Each queue has one thread that sends and another that receives.
TEST_P(EthdevModes, ThreadsOnEveryQueueLoseNothingAndKeepEachFlowInOrder) {
  constexpr uint16_t kFlows = 8;
  constexpr size_t kEach = 500;
  constexpr size_t kWindow = 25;
  start(a);
  const UdpSocket socket(a.name(), a.v4());
  const Broadcaster peer(lab.start(lab.add_host()));
  bring_up(2, with_rss());
  send(udp_to_a("hello"));
  ASSERT_EQ(socket.receive(), "hello");

  const auto text_of = [](uint16_t flow, size_t number) {
    return fmt::format("{}{}{:04}", pattern(600), flow, number);
  };
  std::array<std::atomic<size_t>, kFlows> received{};
  std::array<std::atomic<size_t>, kFlows> delivered{};
  std::vector<std::jthread> threads;
  for (uint16_t queue = 0; queue < 2; ++queue) {
    threads.emplace_back([&, queue](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const auto got = poll(queue);
        if (!got) std::this_thread::yield();
        if (!got || got->frame.size() < 600) continue;
        const auto flow = static_cast<uint16_t>(got->frame[got->frame.size() - 5] - '0');
        EXPECT_TRUE(got->frame.ends_with(text_of(flow, received.at(flow)++)));
      }
    });
    threads.emplace_back([&, queue](const std::stop_token& stop) {
      for (size_t number = 0; number < kEach && !stop.stop_requested(); ++number) {
        eventually([&] { return number < delivered[queue] + kWindow || stop.stop_requested(); });
        send(udp_to_a(text_of(queue, number)), queue);
      }
    });
  }

  for (size_t number = 0; number < kEach; ++number) {
    for (uint16_t flow = 0; flow < kFlows; ++flow) {
      ASSERT_TRUE(eventually([&] { return number < received[flow] + kWindow; }));
      peer.send(ip_packet("192.0.2.3", b.v4(), udp_with(text_of(flow, number), 1000 + flow, 9)));
    }
    for (int count = 0; count < 2; ++count) {
      const std::string text = socket.receive().value();
      const auto flow = static_cast<uint16_t>(text[text.size() - 5] - '0');
      ASSERT_EQ(text, text_of(flow, delivered.at(flow)++));
    }
  }
  EXPECT_TRUE(eventually([&] {
    return std::ranges::all_of(received, [](const auto& count) { return count == kEach; });
  }));
  const rte_eth_stats all = stats();
  EXPECT_GE(std::min(all.q_ipackets[0], all.q_ipackets[1]), kEach);
  EXPECT_EQ(all.q_opackets[1], kEach);
  EXPECT_EQ(all.imissed + all.ierrors + all.oerrors, 0U) << drops();
}

TEST_P(EthdevModes, TheMtuBoundsWhatTheProgramGets) {
  start(a);
  const UdpSocket socket(a.name(), a.v4());
  bring_up();
  send(udp_to_a("hello"));
  ASSERT_EQ(socket.receive(), "hello");
  a.ip("neighbour replace 192.0.2.2 dev ib0 lladdr ff:ff:ff:ff:ff:ff");

  socket.set_dont_fragment(false);
  const std::string text = pattern(2016);
  ASSERT_EQ(socket.send_to(b.v4(), text), 0);
  EXPECT_EQ(receive(text.substr(2000)).frame.size(), 14 + 20 + 2024 - 1480U);

  ASSERT_EQ(rte_eth_dev_set_mtu(id, 9000), 0);
  ASSERT_EQ(socket.send_to(b.v4(), text), 0);
  EXPECT_EQ(receive(text).segments, 2);
  EXPECT_EQ(rte_eth_dev_set_mtu(id, 65521), -EINVAL);
  EXPECT_EQ(rte_eth_dev_set_mtu(id, 67), -EINVAL);
}

TEST_P(Ethdev, FramesComeToTheMacThatTheProgramSets) {
  const Interface& tap = start(a);
  const UdpSocket socket(a.name(), a.v4());
  probe(",address=" + b.v4());
  start_port();
  wait_for_link();
  rte_ether_addr address{{2, 1, 2, 3, 4, 5}};
  ASSERT_EQ(rte_eth_dev_default_mac_addr_set(id, &address), 0);

  // The program answers no ARP, so the host is given the MAC that the announcement has brought.
  ASSERT_TRUE(eventually([&] { return contains(tap.ask("neigh").dump(), b.v4()); }));
  a.ip(fmt::format("neighbour replace {} dev ib0 lladdr {}", b.v4(),
                   tap.ask("neigh").at(0).at("mac").get<std::string>()));
  send(udp_to_a("hello"));
  ASSERT_EQ(socket.receive(), "hello");
  socket.send_to(b.v4(), "answer");
  EXPECT_TRUE(receive("answer").frame.starts_with("\2\1\2\3\4\5"));
}

TEST_P(Ethdev, AMulticastListJoinsEveryGroupThatItsMacsStandFor) {
  start(a);
  bring_up();
  const auto is_joined = [&](const char* end) { return contains(lab.show_fabric().dump(), end); };
  std::vector<rte_ether_addr> macs{{{1, 0, 0x5e, 1, 2, 3}}, {{0x33, 0x33, 0, 1, 0, 3}}};
  ASSERT_EQ(rte_eth_dev_set_mc_addr_list(id, macs.data(), 2), 0);
  for (const char* end : {"::f81:203", "::1:203", "601b:ffff::1:3"})
    ASSERT_TRUE(eventually([&] { return hears(end); })) << end;
  for (const std::string group : {"239.129.2.3", "224.1.2.3", "ff05::1:3"}) {
    UdpSocket(a.name(), group).send_to(group, group);
    std::string frame = receive(group).frame;
    EXPECT_EQ(Mac::parse(bytes_of(frame), 0), multicast_mac(*IpAddress::parse(group)));
  }

  for (uint8_t last = 4; macs.size() < 14; ++last) macs.push_back({{1, 0, 0x5e, 1, 2, last}});
  EXPECT_EQ(rte_eth_dev_set_mc_addr_list(id, macs.data(), 14), -ENOSPC);
  macs[0] = {{2, 0, 0, 0, 0, 1}};
  EXPECT_EQ(rte_eth_dev_set_mc_addr_list(id, macs.data(), 1), -EINVAL);
  // Host a has not sent to this one, and so is no member.
  EXPECT_TRUE(is_joined("::f01:203"));
  ASSERT_EQ(rte_eth_dev_set_mc_addr_list(id, nullptr, 0), 0);
  EXPECT_TRUE(eventually([&] { return !is_joined("::f01:203"); }));
}

TEST_P(Ethdev, ItsLinkHasThePortsSpeedAndEachChangeIsAnEvent) {
  start(a);
  lab.set_fabric("port-speed 200gbit");
  probe(",guid=0x99");
  static std::atomic<int> events;
  const rte_eth_dev_cb_fn count = [](uint16_t, rte_eth_event_type, void*, void*) {
    return ++events;
  };
  ASSERT_EQ(rte_eth_dev_callback_register(id, RTE_ETH_EVENT_INTR_LSC, count, nullptr), 0);
  rte_eth_conf conf{};
  conf.intr_conf.lsc = 1;
  start_port(1, conf);
  ASSERT_TRUE(eventually([&] { return events > 0 && link().link_speed == 200000; }));

  const auto changes_to = [&](bool is_up, const std::function<void()>& change) {
    const int before = events;
    change();
    return eventually([&] { return events > before && has_link() == is_up; });
  };
  EXPECT_TRUE(changes_to(false, [&] { lab.set_fabric("port 0x99 down"); }));
  EXPECT_TRUE(changes_to(true, [&] { lab.set_fabric("port 0x99 up"); }));
  EXPECT_TRUE(changes_to(true, [&] { lab.set_fabric("port-speed 400gbit"); }));
  EXPECT_TRUE(eventually([&] { return link().link_speed == 400000; }));
  EXPECT_TRUE(changes_to(false, [&] { check(rte_eth_dev_set_link_down(id)); }));
  EXPECT_TRUE(changes_to(true, [&] { check(rte_eth_dev_set_link_up(id)); }));
}

TEST_P(Ethdev, StatisticsNameEachDropAndCanBeReset) {
  start(a);
  const UdpSocket socket(a.name(), a.v4());
  // The adapter holds the whole burst below, however late the port's thread runs.
  probe(",recv-queue=4096");
  start_port();
  wait_for_link();
  rte_mbuf* foreign = udp_to_a("not IP");
  rte_pktmbuf_mtod(foreign, char*)[13] = 1;
  send(foreign);
  send(udp_to_a("sound"));
  ASSERT_EQ(socket.receive(), "sound");
  EXPECT_EQ(xstat("tx_drop_not_ip"), 1U);
  EXPECT_EQ(stats().oerrors, 1U);
  EXPECT_EQ(stats().opackets, 2U);
  EXPECT_EQ(stats().obytes, 2 * 42 + 11U);

  socket.send_to("192.0.2.255", "read");
  ASSERT_TRUE(eventually([&] { return poll(0).has_value(); }));
  EXPECT_EQ(stats().ipackets, 1U);

  for (int sent = 0; sent < 2000; ++sent) socket.send_to("192.0.2.255", "unread");
  EXPECT_TRUE(eventually([&] { return stats().imissed >= 2000 - 1024; }));
  EXPECT_GE(xstat("rx_client_full"), 2000 - 1024U);
  ASSERT_EQ(rte_eth_dev_stop(id), 0);
  const uint64_t absent = xstat("rx_client_absent");
  socket.send_to("192.0.2.255", "to a stopped port");
  EXPECT_TRUE(eventually([&] { return xstat("rx_client_absent") > absent; }));
  EXPECT_EQ(stats().imissed, xstat("rx_client_full") + 1024);

  ASSERT_EQ(rte_eth_xstats_reset(id), 0);
  EXPECT_EQ(xstat("tx_drop_not_ip") + stats().oerrors + stats().opackets + stats().ipackets, 0U);
}

// Its frames have a made-up MAC, whose owner the link looks up again and again.
TEST_P(Ethdev, AFloodToOneSlowPeerIsPushedBackAndNotShed) {
  start(a);
  bring_up();
  lab.set_fabric("rate 100mbit");
  rte_mbuf* mbuf = nullptr;
  while (stats().opackets < 12000) {
    for (int count = 0; count < 1000; ++count) {
      if (mbuf == nullptr) mbuf = udp_to_a(pattern(1400));
      if (rte_eth_tx_burst(id, 0, &mbuf, 1) == 1) mbuf = nullptr;
    }
  }
  rte_pktmbuf_free(mbuf);
  EXPECT_EQ(xstat("tx_drop_peer_stalled"), 0U);
}

TEST_P(EthdevModes, ItStartsAgainWithAnyNumberOfQueues) {
  start(a);
  const UdpSocket socket(a.name(), a.v4());
  probe();
  uint64_t sent = 0;
  for (const uint16_t count : std::array<uint16_t, 4>{1, 1, 4, 2}) {
    start_port(count, with_rss());
    wait_for_link();
    for (uint16_t queue = 0; queue < count; ++queue, ++sent) {
      send(udp_to_a(pattern(1000, sent)), queue);
      ASSERT_EQ(socket.receive(), pattern(1000, sent));
    }
    socket.send_to("192.0.2.255", pattern(9, sent));
    receive(pattern(9, sent));
    // The host hears its own broadcast.
    ASSERT_EQ(socket.receive(), pattern(9, sent));
    ASSERT_EQ(rte_eth_dev_stop(id), 0);
    EXPECT_EQ(rte_mempool_in_use_count(pool), 0U);
    EXPECT_EQ(stats().opackets, sent);
  }
}

TEST_P(Ethdev, WhatItCannotDoIsRefused) {
  probe();
  rte_eth_conf conf{};
  EXPECT_EQ(rte_eth_dev_configure(id, 17, 1, &conf), -EINVAL);
  conf.intr_conf.rxq = 1;
  ASSERT_EQ(rte_eth_dev_configure(id, 1, 1, &conf), 0);
  ASSERT_EQ(rte_eth_rx_queue_setup(id, 0, 0, 0, nullptr, pool), 0);
  EXPECT_EQ(rte_eth_dev_rx_intr_enable(id, 0), -ENOTSUP);
  conf = {};
  conf.txmode.offloads = RTE_ETH_TX_OFFLOAD_VLAN_INSERT;
  EXPECT_EQ(rte_eth_dev_configure(id, 1, 1, &conf), -EINVAL);
  conf = {};
  ASSERT_EQ(rte_eth_dev_configure(id, 1, 1, &conf), 0);
  EXPECT_EQ(rte_eth_dev_start(id), -EINVAL);
  rte_eth_rxconf deferred{};
  deferred.rx_deferred_start = 1;
  EXPECT_EQ(rte_eth_rx_queue_setup(id, 0, 0, 0, &deferred, pool), -ENOTSUP);

  ASSERT_EQ(rte_vdev_uninit(kDevice), 0);
  EXPECT_EQ(lab.leftovers(), Words{});
}

}  // namespace
}  // namespace ipoib::lab
