// libipoib-dpdk: the example as users build and run it, and a port in this very process.
#include <gmock/gmock.h>
#include <ipoib/dpdk.h>
#include <rte_ethdev.h>

#include <thread>

#include "datapath/wire/ethernet.h"
#include "datapath/wire/ip.h"
#include "tests/dpdk/eal_options.h"
#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

using testing::HasSubstr;

class DpdkExample : public ModeTest {
 protected:
  Process start_example(const std::string& program) {
    Words command = split(fmt::format("{} {} -- {}", program, eal_options(), b.v4()));
    command.push_back("--guest-mtu 9000 --hca soft:" + lab.fabric() + mode_option());
    return Process(command, {b.name()});
  }
};
INSTANTIATE_TEST_SUITE_P(, DpdkExample, ModeTest::modes(), ModeTest::name);

TEST_P(DpdkExample, AnswersPingsAndBursts) {
  const Interface& tap = start(a);
  Process example = start_example(EXAMPLE_PATH);
  ASSERT_TRUE(a.pings(b.v4())) << example.err();
  // In connected mode this is a chain of mbufs each way.
  EXPECT_TRUE(a.pings(fmt::format("-M do -s {} {}", is_connected() ? 8972 : 2016, b.v4())));

  const Socket socket(a.name(), AF_INET, SOCK_DGRAM);
  sockaddr_in echo{.sin_family = AF_INET, .sin_port = htons(7), .sin_addr = {}, .sin_zero = {}};
  ::inet_pton(AF_INET, b.v4().c_str(), &echo.sin_addr);
  ASSERT_EQ(::connect(socket.descriptor(), reinterpret_cast<sockaddr*>(&echo), sizeof echo), 0);
  for (size_t burst = 0; burst < 20; ++burst) {
    for (size_t size = 1; size <= 64; ++size) ASSERT_EQ(socket.send(pattern(size, burst)), 0);
    for (size_t size = 1; size <= 64; ++size) ASSERT_EQ(socket.receive(), pattern(size, burst));
  }
  EXPECT_EQ(tap.count("rx_rc_packets") >= 20 * 64, is_connected());
  EXPECT_EQ(example.stop().status, 0);
}

// One mode's example is built by pkg-config, and the other's by CMake.
TEST_P(DpdkExample, BuildsAgainstAnInstallation) {
  const std::string prefix = lab.scratch() + "/prefix";
  for (const char* component : {"library", "development"}) {
    must_run(
        {CMAKE_PATH, "--install", BUILD_DIRECTORY, "--component", component, "--prefix", prefix});
  }
  const std::string by_pkg_config = R"(export PKG_CONFIG_PATH=$1/pkgconfig
    cc "$2/echo.c" -o ipoib-echo $(pkg-config --cflags --libs ipoib-dpdk) "-Wl,-rpath,$1")";
  const std::string by_cmake = R"("$3" -S "$2" -B . "-DCMAKE_PREFIX_PATH=$0" && "$3" --build .)";
  must_run({"sh", "-ec", "cd \"$0\"; " + (is_connected() ? by_cmake : by_pkg_config), prefix,
            prefix + "/" LIBRARY_DIRECTORY, prefix + "/share/ipoib/example", CMAKE_PATH});

  start(a);
  Process example = start_example(prefix + "/ipoib-echo");
  EXPECT_TRUE(a.pings(b.v4())) << example.err();
  EXPECT_THAT(read_file(fmt::format("/proc/{}/maps", example.id())),
              HasSubstr(prefix + "/" LIBRARY_DIRECTORY "/libipoib-dpdk.so"));
}

// The port stands for host b.
class DpdkLibrary : public ModeTest {
 protected:
  void SetUp() override {
    static Words words = split("test --log-level=warning " + eal_options());
    static rte_mempool* const only_pool = [] {
      std::vector<char*> arguments;
      for (std::string& word : words) arguments.push_back(word.data());
      if (rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0) std::abort();
      return rte_pktmbuf_pool_create("frames", 4095, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
    }();
    pool = only_pool;
  }

  void TearDown() override {
    ipoib_port_close(port);
    EXPECT_EQ(rte_mempool_in_use_count(pool), 0U);
    ModeTest::TearDown();
  }

  void open(const std::string& options = "") {
    port = ipoib_port_open(
        "ib0", fmt::format("--hca soft:{}{} {}", lab.fabric(), mode_option(), options).c_str(),
        pool);
    ASSERT_NE(port, nullptr) << ipoib_last_error();
    id = ipoib_port_id(port);
    const rte_eth_conf plain{};
    ASSERT_EQ(rte_eth_dev_configure(id, 1, 1, &plain), 0);
    ASSERT_EQ(rte_eth_rx_queue_setup(id, 0, 0, 0, nullptr, pool), 0);
    ASSERT_EQ(rte_eth_tx_queue_setup(id, 0, 0, 0, nullptr), 0);
    ASSERT_EQ(rte_eth_dev_start(id), 0);
  }

  uint64_t count(const char* name) const {
    uint64_t value = 0;
    EXPECT_EQ(ipoib_port_counter(port, name, &value), 0);
    return value;
  }

  bool has_link() const {
    rte_eth_link link{};
    return rte_eth_link_get_nowait(id, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
  }

  // To host a's UdpSocket, by way of a MAC that the port has yet to find. Its checksum is open.
  rte_mbuf* udp_to_a(uint16_t udp_port, const std::string& text) const {
    rte_mbuf* mbuf = rte_pktmbuf_alloc(pool);
    const auto size = static_cast<uint16_t>(42 + text.size());
    const MutableBytes frame(reinterpret_cast<uint8_t*>(rte_pktmbuf_append(mbuf, size)), size);
    rte_ether_addr mac{};
    rte_eth_macaddr_get(id, &mac);
    EthernetHeader{{{2, 0, 0, 0, 0, 1}}, Mac::parse(mac.addr_bytes, 0), EtherType::kIpv4}.write(
        frame);
    write_ip_header(frame.subspan(14), *IpAddress::parse(b.v4()), *IpAddress::parse(a.v4()),
                    IpProtocol::kUdp, 8 + text.size());
    store16(frame, 34, udp_port);
    store16(frame, 36, udp_port);
    store16(frame, 38, 8 + text.size());
    store16(frame, 40, 0xdead);
    std::ranges::copy(text, &frame[42]);
    mbuf->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
    return mbuf;
  }

  // The frames up to the first that ends with `text`. Empty if none does.
  std::vector<std::string> receive_until(const std::string& text) const {
    std::vector<std::string> frames;
    const bool came = eventually([&] {
      for (rte_mbuf* mbuf = nullptr; rte_eth_rx_burst(id, 0, &mbuf, 1) == 1;) {
        frames.emplace_back(rte_pktmbuf_mtod(mbuf, char*), mbuf->data_len);
        rte_pktmbuf_free(mbuf);
        if (frames.back().ends_with(text)) return true;
      }
      return false;
    });
    return came ? frames : std::vector<std::string>{};
  }

  rte_mempool* pool = nullptr;
  ipoib_port* port = nullptr;
  uint16_t id = 0;
};
INSTANTIATE_TEST_SUITE_P(, DpdkLibrary, ModeTest::modes(), ModeTest::name);

TEST_P(DpdkLibrary, ABurstWithNoLaterCallStillLeaves) {
  const Interface& tap = start(a);
  const UdpSocket socket(a.name(), a.v4());
  sockaddr_in local{};
  socklen_t length = sizeof local;
  ::getsockname(socket.descriptor(), reinterpret_cast<sockaddr*>(&local), &length);
  ASSERT_NO_FATAL_FAILURE(open());
  ASSERT_EQ(ipoib_port_wait_for_carrier(port, 20000), 0) << ipoib_last_error();

  // The peer cannot answer ARP during the call, so all the work is left for later.
  tap.daemon.pause();
  std::array<rte_mbuf*, 64> burst{};
  for (size_t index = 0; index < burst.size(); ++index) {
    burst[index] = udp_to_a(ntohs(local.sin_port), pattern(22, index));
  }
  ASSERT_EQ(rte_eth_tx_burst(id, 0, burst.data(), burst.size()), burst.size());
  tap.daemon.resume();
  for (size_t index = 0; index < burst.size(); ++index) {
    ASSERT_EQ(socket.receive(), pattern(22, index));
  }
}

// For what the mode has no part in.
class DpdkLibraryOnce : public DpdkLibrary {};
INSTANTIATE_TEST_SUITE_P(, DpdkLibraryOnce, testing::Values("datagram"), ModeTest::name);

TEST_P(DpdkLibraryOnce, JoinsGroupsAndCountsWhatTheProgramDoesNotRead) {
  start(a);
  ASSERT_NO_FATAL_FAILURE(open());
  ASSERT_EQ(ipoib_port_wait_for_carrier(port, 20000), 0);
  ASSERT_EQ(ipoib_port_join(port, "239.1.2.3"), 0);
  const UdpSocket socket(a.name(), a.v4());
  ASSERT_TRUE(eventually([&] { return contains(lab.show_fabric().dump(), ":f01:203"); }));
  socket.send_to("239.1.2.3", "to the group");
  const auto frames = receive_until("to the group");
  ASSERT_FALSE(frames.empty());
  rte_eth_stats stats{};
  rte_eth_stats_get(id, &stats);
  EXPECT_EQ(stats.ipackets, frames.size());

  for (int sent = 0; sent < 2000; ++sent) socket.send_to("239.1.2.3", "unread");
  EXPECT_TRUE(eventually([&] { return count("rx_client_full") >= 2000 - 1024; }));
}

// A pool in which any thread but the test's dawdles, as if it had been preempted there.
struct SlowPool {
  static int dequeue(rte_mempool* pool, void** objects, unsigned count) {
    if (std::this_thread::get_id() != test_thread && !was_entered.exchange(true)) {
      std::this_thread::sleep_for(200ms);
      was_left = true;
    }
    return usual.dequeue(pool, objects, count);
  }

  static rte_mempool* make(const rte_mempool& like) {
    test_thread = std::this_thread::get_id();
    rte_mempool_ops slow = usual = *rte_mempool_get_ops(like.ops_index);
    std::ranges::copy("slow", slow.name);
    slow.dequeue = dequeue;
    rte_mempool_register_ops(&slow);
    return rte_pktmbuf_pool_create_by_ops("slow", 255, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0, "slow");
  }

  static inline rte_mempool_ops usual;
  static inline std::thread::id test_thread;
  static inline std::atomic<bool> was_entered;
  static inline std::atomic<bool> was_left;
};

// Otherwise the two would spin in the pool by turns, and under a flood never stop.
TEST_P(DpdkLibraryOnce, AReceiveBurstWaitsOutTheTurnOfTheLibrarysThread) {
  pool = SlowPool::make(*pool);
  ASSERT_NE(pool, nullptr);
  start(a);
  ASSERT_NO_FATAL_FAILURE(open());
  ASSERT_EQ(ipoib_port_wait_for_carrier(port, 20000), 0);
  SlowPool::was_left = false;
  SlowPool::was_entered = false;
  UdpSocket(a.name(), a.v4()).send_to("192.0.2.255", "wake up");
  ASSERT_TRUE(eventually([] { return SlowPool::was_entered.load(); }));

  rte_mbuf* mbuf = nullptr;
  rte_eth_rx_burst(id, 0, &mbuf, 1);
  EXPECT_TRUE(SlowPool::was_left);
  rte_pktmbuf_free(mbuf);
}

TEST_P(DpdkLibraryOnce, ItsLinkFollowsCarrierAndSaysWhyThereIsNone) {
  start(a);
  lab.set_fabric("sm off");
  ASSERT_NO_FATAL_FAILURE(open());
  EXPECT_EQ(ipoib_port_wait_for_carrier(port, 10), -1);
  EXPECT_THAT(ipoib_last_error(), testing::ContainsRegex("no carrier: .+"));
  EXPECT_FALSE(has_link());
  lab.set_fabric("sm on");
  EXPECT_TRUE(eventually([this] { return has_link(); }));
}

TEST_P(DpdkLibraryOnce, MayBeClosedAsAnEthdevFirstAndOpenedAgain) {
  start(a);
  ASSERT_NO_FATAL_FAILURE(open());
  ASSERT_EQ(rte_eth_dev_stop(id), 0);
  ASSERT_EQ(rte_eth_dev_close(id), 0);
  ipoib_port_close(std::exchange(port, nullptr));
  EXPECT_EQ(rte_eth_dev_count_avail(), 0);

  ASSERT_NO_FATAL_FAILURE(open());
  ASSERT_EQ(ipoib_port_wait_for_carrier(port, 20000), 0);
  UdpSocket(a.name(), a.v4()).send_to("192.0.2.255", "again");
  EXPECT_FALSE(receive_until("again").empty());
}

TEST_P(DpdkLibraryOnce, BadArgumentsAreExplained) {
  const std::string hca = "--hca soft:" + lab.fabric();
  const auto refusal = [](const char* name, const std::string& options, rte_mempool* from) {
    return ipoib_port_open(name, options.c_str(), from) == nullptr ? ipoib_last_error() : "";
  };
  EXPECT_THAT(refusal(nullptr, hca, pool), HasSubstr("'name' must not be NULL"));
  EXPECT_THAT(refusal("ib0", hca, nullptr), HasSubstr("'pool' must not be NULL"));
  EXPECT_THAT(refusal("ib0", hca + " --pkey", pool), HasSubstr("--pkey needs a value"));
  EXPECT_THAT(refusal("ib0", hca + " --pkey 0010", pool), HasSubstr("'0010' is ambiguous"));
  EXPECT_THAT(refusal("a/b", hca, pool), HasSubstr("cannot name a port"));
  EXPECT_THAT(refusal("ib0", hca + " --netns x", pool), HasSubstr("has no option '--netns'"));
  EXPECT_THAT(refusal("ib0", hca + " --mode fast", pool), HasSubstr("datagram, connected"));
  ASSERT_NO_FATAL_FAILURE(open());
  EXPECT_THAT(refusal("ib0", hca, pool), HasSubstr("exists already"));

  EXPECT_EQ(ipoib_port_join(port, "192.0.2.1"), -1);
  EXPECT_THAT(ipoib_last_error(), HasSubstr("not a multicast address"));
  for (int group = 0; group < 256; ++group) {
    ASSERT_EQ(ipoib_port_join(port, fmt::format("239.0.0.{}", group).c_str()), 0);
  }
  EXPECT_EQ(ipoib_port_join(port, "239.0.1.0"), -1);
  EXPECT_EQ(ipoib_port_leave(port, "239.0.0.0"), 0);
  EXPECT_EQ(ipoib_port_join(port, "239.0.1.0"), 0);

  uint64_t value = 0;
  EXPECT_EQ(ipoib_port_counter(port, "tx_luck", &value), -1);
  EXPECT_THAT(ipoib_last_error(), HasSubstr("no counter 'tx_luck'"));
  EXPECT_EQ(ipoib_port_counter(port, ipoib_counter_name(0), &value), 0);
  EXPECT_EQ(ipoib_counter_name(1000), nullptr);
}

}  // namespace
}  // namespace ipoib::lab
