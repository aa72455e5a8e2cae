// ipoibd --front dpdk, with stock programs as its clients.
#include <filesystem>
#include <fstream>

#include "tests/dpdk/front.h"

namespace ipoib::lab {
namespace {

// A kernel with an ordinary 1500-byte interface, behind net_tap, which refuses any longer frame.
Interface& start_ethernet_host(Lab& lab, const Host& host, std::string_view options) {
  Interface& front = start_front(lab, host, "net_tap0,iface=eth0", options);
  host.ip(fmt::format("address add {}/24 dev eth0", host.v4()));
  host.ip(fmt::format("address add {}/64 dev eth0", host.v6()));
  return front;
}

using DpdkFront = SystemTest;
using DpdkFrontModes = ModeTest;
INSTANTIATE_TEST_SUITE_P(, DpdkFrontModes, ModeTest::modes(), ModeTest::name);

TEST_F(DpdkFront, TestpmdAnswersPingsEachTimeItComesBack) {
  lab.start(a);
  // A daemon that never sleeps is most likely to be inside a burst when the client goes.
  Interface& front = start_front(lab, b, kMemif, "--poll busy");
  uint64_t changes = 0;
  for (const int signal : {SIGTERM, SIGKILL, SIGKILL}) {
    Process testpmd = start_testpmd(b);
    ASSERT_TRUE(has_seen_client_changes(front, ++changes)) << testpmd.err();
    EXPECT_TRUE(a.pings("-s 1472 " + b.v4()));
    testpmd.stop(signal);
    ASSERT_TRUE(has_seen_client_changes(front, ++changes));

    const uint64_t lost = front.count("rx_client_absent");
    UdpSocket(a.name(), a.v4()).send_to("192.0.2.255", "anyone?");
    EXPECT_TRUE(eventually([&] { return front.count("rx_client_absent") > lost; }));
  }
}

TEST_F(DpdkFront, AMemifClientThatHangsUpBeforeItIsGreetedDoesNoHarm) {
  lab.start(a);
  const Interface& front = start_front(lab, b, std::string(kMemif) + ",socket=port");
  front.daemon.pause();
  EXPECT_EQ(b.run("socat -u /dev/null ABSTRACT-CONNECT:port,type=5").status, 0);
  front.daemon.resume();
  const Process testpmd = start_testpmd(b, "net_memif0,socket=port");
  EXPECT_TRUE(a.pings(b.v4()));
}

TEST_F(DpdkFront, AQuietClientCostsLittleAndAFullOneIsCounted) {
  lab.start(a);
  // The adapter holds the whole burst below, however late the daemon runs.
  Interface& front = start_front(lab, b, kMemif, "--recv-queue 4096");
  const Process testpmd = start_testpmd(b);
  ASSERT_TRUE(a.pings(b.v4()));
  // A memif client is connected some time before its first poll offers any room.
  const uint64_t before_first_poll = front.count("rx_client_full");
  testpmd.pause();
  EXPECT_LT(watch_at_rest(front).first, 0.2);

  const UdpSocket socket(a.name(), a.v4());
  EXPECT_EQ(front.count("rx_client_full"), before_first_poll);
  // Its ring has 1024 entries.
  for (int count = 0; count < 2000; ++count) socket.send_to(b.v4(), "more");
  EXPECT_TRUE(eventually([&] {
    const Json stats = front.ask("stats");
    const uint64_t lost = stats.at("rx_client_full");
    return lost - before_first_poll >= 2000 - 1024 &&
           stats.at("rx_drop_host_refused") == lost + stats.at("rx_client_absent").get<uint64_t>();
  }));
  testpmd.resume();
  EXPECT_TRUE(a.pings(b.v4()));
}

TEST_P(DpdkFrontModes, APacketTooLongForThePortIsSegmentedOrAnswered) {
  start(a);
  const Interface& front = start_ethernet_host(lab, b, mode_option());
  ASSERT_TRUE(b.pings(a.v4()) && b.pings(a.v6()));
  EXPECT_TRUE(a.pings("-M dont -s 2016 " + b.v4()));

  // The peer then sends segments of 2044 bytes.
  b.ip("route replace 192.0.2.0/24 dev eth0 advmss 2004");
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  EXPECT_TRUE(carries_tcp(b, a, a.v6()));

  EXPECT_TRUE(contains(a.run("ping -c 1 -W 5 -M do -s 2016 " + b.v4()).out, "mtu = 1500"));
  EXPECT_TRUE(contains(a.run("ping -c 1 -W 5 -M do -s 1996 " + b.v6()).out, "mtu=1500"));
  EXPECT_EQ(front.count("rx_client_full"), 0U);
}

// Two daemons join two partitions, with a virtio device as one's port and vhost as the other's.
TEST_F(DpdkFront, TcpGsoPacketsPassThroughAPortThatOffersTso) {
  lab.start(a);
  lab.start(b, "--pkey 0x8002");
  const std::string socket = lab.scratch() + "/vhost";
  const Interface& vhost = start_front(lab, lab.add_host(), "net_vhost0,iface=" + socket);
  const Host& place = lab.add_host();
  const auto start_virtio = [&]() -> Interface& {
    return start_front(lab, place, "net_virtio_user0,path=" + socket, "--pkey 0x8002");
  };

  // A virtio device is reset several times as it starts.
  const auto has_client = [&] { return vhost.count("client_changes") % 2 == 1; };
  Interface& first = start_virtio();
  ASSERT_TRUE(eventually(has_client));
  first.may_fail = true;
  first.daemon.stop(SIGKILL);
  ASSERT_TRUE(eventually([&] { return !has_client(); }));

  const Interface& virtio = start_virtio();
  ASSERT_TRUE(a.pings(b.v4()));
  a.ip("link set ib0 mtu 1500");
  b.ip("link set ib0 mtu 1500");
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  EXPECT_TRUE(carries_tcp(b, a, a.v4()));
  for (const Interface* front : {&vhost, &virtio}) {
    EXPECT_GT(front->count("tx_segmented"), 0U);
    EXPECT_EQ(front->count("tx_drop_malformed"), 0U);
  }
}

TEST_F(DpdkFront, BadRequestsGetOneMessage) {
  const auto attempt = [&](const Words& options) {
    Words command = split(ipoibd() + " ib0 --front dpdk --hca soft:" + lab.fabric());
    command.insert(command.end(), options.begin(), options.end());
    return run(command, {b.name()});
  };
  EXPECT_TRUE(refused(attempt({"--vdev", "net_nothing0"}), 1, "the port 'net_nothing0'"));
  EXPECT_TRUE(refused(attempt({"--vdev", "net_\n\033[2J"}), 1, R"('net_\x0a\x1b[2J')"));
  EXPECT_TRUE(refused(attempt({"--vdev", "net_memif0,role=boss"}), 1, "Unknown role: boss"));
  EXPECT_TRUE(refused(attempt({"--vdev", "net_memif0"}), 2, "role=server"));
  EXPECT_TRUE(refused(attempt({"--vdev", "net_vhost0,iface=/nowhere/socket"}), 2, "No such file"));
  EXPECT_TRUE(refused(attempt({"--vdev", "net_vhost0,iface=vm0.sock"}), 1, "its full path"));
  const std::string taken = lab.scratch() + "/taken";
  {
    const Socket listener = listen_unix(taken, 0);
    EXPECT_TRUE(refused(attempt({"--vdev", "net_vhost0,iface=" + taken}), 2, "is in use"));
  }
  std::filesystem::remove(taken);
  std::ofstream(taken) << "precious";
  EXPECT_TRUE(refused(attempt({"--vdev", "net_vhost0,iface=" + taken}), 2, "is not a socket"));
  EXPECT_EQ(read_file(taken), "precious");
  EXPECT_TRUE(refused(attempt({"--vdev", "net_tap0", "--guest-mtu", "20000"}), 2, "--guest-mtu"));
  EXPECT_TRUE(refused(attempt({"--vdev", kMemif, "--eal=--nonsense"}), 1, "'--nonsense'"));
  EXPECT_TRUE(refused(attempt({"--vdev", kMemif, "--eal=stray"}), 1, "'stray'"));
  EXPECT_TRUE(refused(attempt({"--vdev", kMemif, "--eal=--help"}), 1, "dpdk-testpmd --help"));
  EXPECT_TRUE(refused(attempt({"--vdev", kMemif, "--eal=-m 8"}), 2, "more memory"));
  EXPECT_TRUE(refused(attempt({"--vdev", kMemif, "--eal=--vdev net_null0"}), 1, "2 Ethernet"));
  EXPECT_TRUE(refused(attempt({"--vdev", kMemif, "--queues", "2"}), 1, "is for net_vhost"));
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(DpdkFront, TheModuleIsFoundInAnyPrefixAndNeededOnlyForDpdk) {
  const std::string prefix = lab.scratch() + "/prefix";
  std::filesystem::create_directories(prefix + "/bin");
  std::filesystem::copy_file(ipoibd(), prefix + "/bin/ipoibd");
  EXPECT_FALSE(contains(must_run({"ldd", prefix + "/bin/ipoibd"}), "librte"));
  const Words command = split(fmt::format("{}/bin/ipoibd ib0 --hca soft:{} --front dpdk --vdev {}",
                                          prefix, lab.fabric(), kMemif));
  EXPECT_TRUE(refused(run(command, {b.name()}), 2, "front-dpdk.so, which is missing"));

  must_run({CMAKE_PATH, "--install", BUILD_DIRECTORY, "--component", "dpdk", "--prefix", prefix});
  Process daemon(command, {b.name()});
  EXPECT_TRUE(eventually([&] { return contains(daemon.err(), "carrier on"); })) << daemon.err();
  EXPECT_EQ(daemon.stop().status, 0);
}

}  // namespace
}  // namespace ipoib::lab
