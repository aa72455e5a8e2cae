// libipoib-dpdk: the example as users build and run it, and a port in this very process.
#include <gmock/gmock.h>
#include <ipoib/dpdk.h>

#include "tests/dpdk/port.h"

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
  for (const char* component : {"driver", "library", "development"}) {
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

class DpdkLibrary : public PortTest {
 protected:
  void TearDown() override {
    ipoib_port_close(port);
    PortTest::TearDown();
  }

  void open(const std::string& options = "") {
    port = ipoib_port_open(
        "ib0", fmt::format("--hca soft:{}{} {}", lab.fabric(), mode_option(), options).c_str(),
        pool);
    ASSERT_NE(port, nullptr) << ipoib_last_error();
    id = ipoib_port_id(port);
    start_port();
  }

  uint64_t count(const char* name) const {
    uint64_t value = 0;
    EXPECT_EQ(ipoib_port_counter(port, name, &value), 0);
    return value;
  }

  ipoib_port* port = nullptr;
};
INSTANTIATE_TEST_SUITE_P(, DpdkLibrary, testing::Values("datagram"), ModeTest::name);

// The port has advertised nothing to this program, which sets no lengths in its mbufs either.
TEST_P(DpdkLibrary, HonoursTransmitFlagsThatWereNotConfigured) {
  start(a);
  const UdpSocket socket(a.name(), a.v4());
  ASSERT_NO_FATAL_FAILURE(open());
  ASSERT_EQ(ipoib_port_wait_for_carrier(port, 20000), 0) << ipoib_last_error();
  rte_mbuf* mbuf = mbuf_of(with_flipped_byte(ip_packet(b.v4(), a.v4(), udp_with("open")), 26));
  mbuf->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
  send(mbuf);
  EXPECT_EQ(socket.receive(), "open");
}

TEST_P(DpdkLibrary, JoinsGroupsAndCountsWhatTheProgramDoesNotRead) {
  start(a);
  // The adapter holds the whole burst below, however late the port's thread runs.
  ASSERT_NO_FATAL_FAILURE(open("--recv-queue 4096"));
  ASSERT_EQ(ipoib_port_wait_for_carrier(port, 20000), 0);
  ASSERT_EQ(ipoib_port_join(port, "239.1.2.3"), 0);
  const UdpSocket socket(a.name(), a.v4());
  ASSERT_TRUE(eventually([&] { return hears(":f01:203"); }));
  socket.send_to("239.1.2.3", "to the group");
  receive("to the group");

  for (int sent = 0; sent < 2000; ++sent) socket.send_to("239.1.2.3", "unread");
  EXPECT_TRUE(eventually([&] { return count("rx_client_full") >= 2000 - 1024; }));
}

TEST_P(DpdkLibrary, ItsLinkFollowsCarrierAndSaysWhyThereIsNone) {
  start(a);
  lab.set_fabric("sm off");
  ASSERT_NO_FATAL_FAILURE(open());
  EXPECT_EQ(ipoib_port_wait_for_carrier(port, 10), -1);
  EXPECT_THAT(ipoib_last_error(), testing::ContainsRegex("no carrier: .+"));
  EXPECT_FALSE(has_link());
  lab.set_fabric("sm on");
  EXPECT_TRUE(eventually([this] { return has_link(); }));
}

TEST_P(DpdkLibrary, MayBeClosedAsAnEthdevFirstAndOpenedAgain) {
  start(a);
  ASSERT_NO_FATAL_FAILURE(open());
  ASSERT_EQ(ipoib_port_wait_for_carrier(port, 20000), 0);
  ASSERT_EQ(rte_eth_dev_stop(id), 0);
  ASSERT_EQ(rte_eth_dev_close(id), 0);
  EXPECT_GE(count("carrier_changes"), 1U);
  ipoib_port_close(std::exchange(port, nullptr));
  EXPECT_EQ(rte_eth_dev_count_avail(), 0);

  ASSERT_NO_FATAL_FAILURE(open());
  ASSERT_EQ(ipoib_port_wait_for_carrier(port, 20000), 0);
  UdpSocket(a.name(), a.v4()).send_to("192.0.2.255", "again");
  EXPECT_EQ(receive("again").frame.size(), 42 + 5U);
}

TEST_P(DpdkLibrary, AnnouncesMoreAddressesThanDpdkTakesArguments) {
  const Interface& tap = start(a);
  std::string options;
  for (int last = 100; last < 140; ++last)
    options += fmt::format(" --address{}192.0.2.{}/24", last % 2 == 0 ? ' ' : '=', last);
  ASSERT_NO_FATAL_FAILURE(open(options));
  EXPECT_TRUE(eventually([&] {
    const std::string known = tap.ask("neigh").dump();
    return contains(known, "192.0.2.138") && contains(known, "192.0.2.139");
  }));
}

TEST_P(DpdkLibrary, BadArgumentsAreExplained) {
  const std::string hca = "--hca soft:" + lab.fabric();
  const auto refusal = [](const char* name, const std::string& options, rte_mempool* from) {
    return ipoib_port_open(name, options.c_str(), from) == nullptr ? ipoib_last_error() : "";
  };
  EXPECT_THAT(refusal(nullptr, hca, pool), HasSubstr("'name' must not be NULL"));
  EXPECT_THAT(refusal("ib0", hca, nullptr), HasSubstr("'pool' must not be NULL"));
  EXPECT_THAT(refusal("ib0", hca + " --pkey", pool), HasSubstr("pkey needs a value"));
  EXPECT_THAT(refusal("ib0", hca + " --pkey 0010", pool), HasSubstr("'0010' is ambiguous"));
  EXPECT_THAT(refusal("a/b", hca, pool), HasSubstr("cannot name a port"));
  EXPECT_THAT(refusal("ib0", hca + " --netns x", pool), HasSubstr("has no option 'netns'"));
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
