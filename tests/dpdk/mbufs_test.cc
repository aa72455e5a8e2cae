// Who has an mbuf when: sending from the program's own pools, and giving all of them back.
#include <thread>

#include "tests/dpdk/port.h"

namespace ipoib::lab {
namespace {

class PortMbufs : public PortTest {
 protected:
  void SetUp() override {
    PortTest::SetUp();
    tap = &start(a);
    socket.emplace(a.name(), a.v4());
  }

  void passes(rte_mbuf* mbuf, const std::string& text) const {
    send(mbuf);
    if (socket->receive() != text) throw std::runtime_error("another datagram came");
  }

  // A pool is registered in the background, and its first frames are copied meanwhile.
  void send_until_lent(rte_mempool* from) const {
    const uint64_t before = xstat("tx_zero_copy");
    ASSERT_TRUE(eventually([&] {
      passes(udp_to_a(pattern(1400), from), pattern(1400));
      return xstat("tx_zero_copy") > before;
    }));
  }

  bool all_come_back(const rte_mempool* to) const {
    return eventually([&] {
      rte_eth_tx_done_cleanup(id, 0, 0);
      return rte_mempool_in_use_count(to) == 0;
    });
  }

  Interface* tap = nullptr;
  std::optional<UdpSocket> socket;
};
INSTANTIATE_TEST_SUITE_P(, PortMbufs, ModeTest::modes(), ModeTest::name);

TEST_P(PortMbufs, ABurstWithNoLaterCallStillLeaves) {
  bring_up();
  // The peer cannot answer ARP during the call, so all the work is left for later.
  tap->daemon.pause();
  std::array<rte_mbuf*, 64> burst{};
  for (size_t index = 0; index < burst.size(); ++index)
    burst[index] = udp_to_a(pattern(22 * index + 1, index));
  ASSERT_EQ(rte_eth_tx_burst(id, 0, burst.data(), burst.size()), burst.size());
  tap->daemon.resume();
  for (size_t index = 0; index < burst.size(); ++index)
    ASSERT_EQ(socket->receive(), pattern(22 * index + 1, index));
}

TEST_P(PortMbufs, ALentFrameComesBackAsItWas) {
  bring_up();
  send_until_lent(pool);
  rte_mbuf* mbuf = udp_to_a(pattern(1400));
  char* const data = rte_pktmbuf_mtod(mbuf, char*);
  data[40] = data[41] = 0;
  mbuf->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
  const std::string before(data, mbuf->data_len);
  const uint64_t lent = xstat("tx_zero_copy");
  passes(mbuf, pattern(1400));
  ASSERT_TRUE(all_come_back(pool));
  EXPECT_EQ(xstat("tx_zero_copy"), lent + 1);
  EXPECT_EQ(std::string(data, before.size()), before);
}

TEST_P(PortMbufs, AFrameThatOthersCanSeeIsCopied) {
  bring_up();
  send_until_lent(pool);
  const uint64_t lent = xstat("tx_zero_copy");
  rte_mbuf* mbuf = udp_to_a(pattern(1400));
  rte_mbuf_refcnt_update(mbuf, 1);
  passes(mbuf, pattern(1400));
  passes(rte_pktmbuf_clone(mbuf, pool), pattern(1400));
  rte_pktmbuf_free(mbuf);
  EXPECT_EQ(xstat("tx_zero_copy"), lent);
  EXPECT_TRUE(all_come_back(pool));
}

// An adapter would go on reading the first pool's pages.
TEST_P(PortMbufs, APoolInThePlaceOfAFreedOneIsRegisteredAnew) {
  bring_up();
  for (int round = 0; round < 20; ++round) {
    rte_mempool* other = make_pool("other", 63);
    const uint64_t lent = xstat("tx_zero_copy");
    passes(udp_to_a(pattern(1400), other), pattern(1400));
    ASSERT_EQ(xstat("tx_zero_copy"), lent);
    ASSERT_NO_FATAL_FAILURE(send_until_lent(other));
    ASSERT_TRUE(all_come_back(other));
    rte_mempool_free(other);
  }
}

TEST_P(PortMbufs, StopGivesBackEveryMbufThoughNoneCanLeave) {
  bring_up();
  send_until_lent(pool);
  lab.set_fabric("rate 1mbit");
  const uint64_t before = stats().opackets;
  rte_mbuf* mbuf = udp_to_a(pattern(1400));
  while (rte_eth_tx_burst(id, 0, &mbuf, 1) == 1) mbuf = udp_to_a(pattern(1400));
  rte_pktmbuf_free(mbuf);
  EXPECT_GE(stats().opackets - before, 512U);
  ASSERT_EQ(rte_eth_dev_stop(id), 0);
  EXPECT_EQ(rte_mempool_in_use_count(pool), 0U);
  EXPECT_GT(stats().oerrors, 0U);

  lab.set_fabric("clear");
  ASSERT_EQ(rte_eth_dev_start(id), 0);
  wait_for_link();
  send(udp_to_a("again"));
  while (socket->receive().value() != "again") {
  }
}

TEST_P(PortMbufs, ASmallPoolIsNeverUsedUp) {
  bring_up();
  rte_mempool* small = make_pool("small", 127);
  send_until_lent(small);
  // These wait for a peer that is not there, and hold up nothing else.
  for (int count = 0; count < 200; ++count)
    send(mbuf_of(ip_packet(b.v4(), "192.0.2.77", udp_with(pattern(1400))), small));
  passes(udp_to_a("past them", small), "past them");

  lab.set_fabric("rate 1mbit");
  rte_mbuf* mbuf = udp_to_a(pattern(1400), small);
  while (rte_eth_tx_burst(id, 0, &mbuf, 1) == 1) mbuf = udp_to_a(pattern(1400), small);
  rte_pktmbuf_free(mbuf);
  EXPECT_GE(rte_mempool_avail_count(small), 96U);
  ASSERT_EQ(rte_eth_dev_stop(id), 0);
  rte_mempool_free(small);
}

TEST_P(PortMbufs, ASmallPoolAlwaysHasEnoughForAnotherBurst) {
  bring_up();
  rte_mempool* small = make_pool("small", 63);
  send_until_lent(small);
  lab.set_fabric("rate 1mbit");
  std::array<rte_mbuf*, 32> burst{};
  for (size_t taken = burst.size(); taken != 0;) {
    ASSERT_GE(rte_mempool_avail_count(small), burst.size());
    std::ranges::generate(burst, [&] { return udp_to_a(pattern(1400), small); });
    taken = rte_eth_tx_burst(id, 0, burst.data(), burst.size());
    rte_pktmbuf_free_bulk(burst.data() + taken, static_cast<unsigned>(burst.size() - taken));
  }
  ASSERT_EQ(rte_eth_dev_stop(id), 0);
  rte_mempool_free(small);
}

TEST_P(PortMbufs, ALargePoolsLoansDoNotShutOutASmallPool) {
  bring_up();
  send_until_lent(pool);
  for (int count = 0; count < 100; ++count)
    send(mbuf_of(ip_packet(b.v4(), "192.0.2.77", udp_with(pattern(1400)))));
  rte_mempool* small = make_pool("small", 63);
  rte_mbuf* mbuf = udp_to_a("control", small);
  ASSERT_EQ(rte_eth_tx_burst(id, 0, &mbuf, 1), 1);
  EXPECT_EQ(socket->receive(), "control");
  ASSERT_EQ(rte_eth_dev_stop(id), 0);
  rte_mempool_free(small);
}

TEST_P(PortMbufs, FramesWaitWhileThePoolIsEmpty) {
  bring_up();
  std::vector<rte_mbuf*> all(rte_mempool_avail_count(pool));
  check(rte_pktmbuf_alloc_bulk(pool, all.data(), static_cast<unsigned>(all.size())));
  socket->send_to("192.0.2.255", "patient");
  EXPECT_TRUE(eventually([&] { return !poll(0) && stats().rx_nombuf > 0; }));
  rte_pktmbuf_free_bulk(all.data(), static_cast<unsigned>(all.size()));
  receive("patient");
}

// It counts the calls of any thread but the test's.
struct WatchedPool {
  static rte_mempool* make(const rte_mempool& like) {
    owner = std::this_thread::get_id();
    rte_mempool_ops watched = usual = *rte_mempool_get_ops(like.ops_index);
    std::ranges::copy("watched", watched.name);
    watched.dequeue = [](rte_mempool* pool, void** objects, unsigned count) {
      if (std::this_thread::get_id() != owner) ++foreign_calls;
      return usual.dequeue(pool, objects, count);
    };
    watched.enqueue = [](rte_mempool* pool, void* const* objects, unsigned count) {
      if (std::this_thread::get_id() != owner) ++foreign_calls;
      return usual.enqueue(pool, objects, count);
    };
    rte_mempool_register_ops(&watched);
    return rte_pktmbuf_pool_create_by_ops("watched", 255, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0,
                                          "watched");
  }

  static inline rte_mempool_ops usual;
  static inline std::thread::id owner;
  static inline std::atomic<int> foreign_calls;
};

// A pool may be made for one thread, and an lcore would spin on a thread that was preempted there.
TEST_P(PortMbufs, OnlyTheProgramsThreadsTouchItsPools) {
  pool = WatchedPool::make(*pool);
  ASSERT_NE(pool, nullptr);
  bring_up();
  send_until_lent(pool);
  // With no burst meanwhile, the driver's own thread takes these off the adapter.
  const uint64_t before = xstat("rx_host_frames");
  for (int count = 0; count < 10; ++count) socket->send_to("192.0.2.255", std::to_string(count));
  ASSERT_TRUE(eventually([&] { return xstat("rx_host_frames") >= before + 10; }));
  receive("9");
  EXPECT_TRUE(all_come_back(pool));
  EXPECT_EQ(WatchedPool::foreign_calls, 0);
}

}  // namespace
}  // namespace ipoib::lab
