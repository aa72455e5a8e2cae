// VXLAN over the link: what arrives is the same whoever segments and merges it.
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <filesystem>

#include "tests/system/fixture.h"
#include "tests/system/lab/service_stand_in.h"
#include "tests/system/lab/stranger.h"
#include "tests/unit/offload/tunnel.h"

namespace ipoib::lab {
namespace {

using testing::Buffer;
using testing::Buffers;

bool has_tunnel_offloads() { return kernel_is_at_least("6.17"); }

std::string inner_v4(const Host& host) { return "10.9.0." + host.v4().substr(8); }
std::string inner_v6(const Host& host) { return "fd09::" + host.v4().substr(8); }

void add_vxlan(const Host& host, const std::string& remote, const std::string& options = "",
               size_t mtu = 1450) {
  host.ip(fmt::format("link add vx mtu {} up type vxlan id 42 dev ib0 dstport 4789 remote {} {}",
                      mtu, remote, options));
  host.ip("address add " + inner_v4(host) + "/24 dev vx");
  host.ip("address add " + inner_v6(host) + "/64 dev vx nodad");
}

// The daemon answers only once it has seen what came before.
void catch_up(const Host& host) { host.ctl("show ib0"); }

void set_features(const Host& host, const std::string& features) {
  must_run(split("ethtool -K " + features), {host.name()});
  catch_up(host);
}

// The kernel's counters that are above zero.
Counts checksum_errors(const Host& host) {
  Counts errors;
  const Words words = split(must_run({"nstat", "-as"}, {host.name()}));
  for (size_t index = 0; index + 1 < words.size(); ++index) {
    if (words[index].ends_with("CsumErrors")) errors[words[index]] = std::stoull(words[index + 1]);
  }
  return errors;
}

class TunnelTraffic : public ModeTest {
 protected:
  void connect(const std::string& options = "", bool is_v6 = false) {
    add_vxlan(a, is_v6 ? b.v6() : b.v4(), options);
    add_vxlan(b, is_v6 ? a.v6() : a.v4(), options);
    catch_up(b);
  }

  // Whether the sender segmented, and whether the receiver merged.
  std::pair<bool, bool> offloads_in_transfer(const std::string& address) {
    const uint64_t segmented = at_a.count("tx_segmented");
    const uint64_t merged = at_b.count("rx_coalesced");
    EXPECT_TRUE(carries_tcp(a, b, address)) << address;
    return {at_a.count("tx_segmented") > segmented, at_b.count("rx_coalesced") > merged};
  }

  Interface& at_a = start(a);
  Interface& at_b = start(b);
  const bool offloads = has_tunnel_offloads();
};

INSTANTIATE_TEST_SUITE_P(, TunnelTraffic, ModeTest::modes(), ModeTest::name);

TEST_P(TunnelTraffic, TcpArrivesIntactInEachFamilyWithOrWithoutAChecksum) {
  for (const auto& [options, is_v6] : {std::pair{"udpcsum", false},
                                       {"noudpcsum", false},
                                       {"", true},
                                       {"udp6zerocsumtx udp6zerocsumrx", true}}) {
    SCOPED_TRACE(options);
    connect(options, is_v6);
    // IPv6 counts a zero checksum as an error while no tunnel is there to allow it.
    ASSERT_TRUE(a.pings(inner_v4(b)));
    const Counts errors = checksum_errors(b);
    for (const bool merges : {true, false}) {
      // With GRO off, the kernel verifies each checksum that we made.
      set_features(b, merges ? "ib0 gro on" : "ib0 gro off");
      for (const std::string& address : {inner_v4(b), inner_v6(b)}) {
        EXPECT_EQ(offloads_in_transfer(address), std::pair(offloads, offloads && merges));
      }
    }
    EXPECT_EQ(checksum_errors(b), errors);
    for (const Host* host : {&a, &b}) host->ip("link delete vx");
  }
  EXPECT_EQ(at_a.count("tx_drop_malformed"), 0);
  EXPECT_EQ(at_b.drops(), Counts{});
}

TEST_P(TunnelTraffic, TheKernelsOwnSegmentsAreMergedToo) {
  if (!offloads) GTEST_SKIP() << "it takes Linux 6.17";
  set_features(a, "ib0 tx-udp_tnl-segmentation off");
  ASSERT_TRUE(contains(a.run("ethtool -k ib0").out, "tx-udp_tnl-csum-segmentation: off"));
  connect("udpcsum");
  EXPECT_EQ(offloads_in_transfer(inner_v4(b)), std::pair(false, true));
}

TEST_P(TunnelTraffic, TheHostCanSegmentAMergedPacketAgain) {
  const Host& c = lab.add_host();
  connect();
  b.ip("address flush dev vx");
  b.ip("link add br0 up type bridge");
  b.ip("link add out0 master br0 up type veth peer in0 netns " + c.name());
  b.ip("link set vx master br0");
  set_features(b, "out0 tx off");
  c.ip("link set in0 up");
  c.ip("address add " + inner_v4(c) + "/24 dev in0");
  EXPECT_TRUE(carries_tcp(a, c, inner_v4(c)));
  EXPECT_EQ(at_b.count("rx_coalesced") > 0, offloads);
  EXPECT_EQ(checksum_errors(c), Counts{});
}

TEST_P(TunnelTraffic, UdpGsoArrivesAsItsDatagrams) {
  connect("udpcsum");
  for (const std::string& address : {inner_v4(b), inner_v6(b)}) {
    ASSERT_TRUE(a.pings(address));
    const UdpSocket sender(a.name(), address, "vx");
    const UdpSocket receiver(b.name(), address, "vx");
    sender.set_option(SOL_UDP, UDP_SEGMENT, 1001);
    const std::string data = pattern(30'500);
    ASSERT_EQ(sender.send_to(address, data), 0);
    for (size_t at = 0; at < data.size(); at += 1001) {
      ASSERT_EQ(receiver.receive(), data.substr(at, 1001));
    }
  }
  EXPECT_EQ(at_a.count("tx_segmented"), offloads ? 2 : 0);
}

class TunnelToSmallerMtu : public SystemTest {
 protected:
  void connect(const std::string& options) {
    add_vxlan(a, b.v4(), options, 9000);
    add_vxlan(b, a.v4(), options);
    // So that b asks for segments that its own link cannot carry.
    b.ip("route replace 10.9.0.0/24 dev vx advmss 8000");
  }

  Interface& at_a = lab.start(a, "--mode connected");
  Interface& at_b = lab.start(b, "--datagram-only");
};

TEST_F(TunnelToSmallerMtu, SegmentsAreFragmented) {
  connect("udpcsum df unset");
  ASSERT_TRUE(a.pings(inner_v4(b)));
  const Counts drops = at_a.drops();
  EXPECT_TRUE(carries_tcp(a, b, inner_v4(b)));
  EXPECT_GT(at_a.count("tx_fragmented"), 0);
  EXPECT_EQ(at_a.drops(), drops);
  EXPECT_EQ(checksum_errors(b), Counts{});
}

TEST_F(TunnelToSmallerMtu, UnderDfTheHostIsToldOfTheMtu) {
  connect("udpcsum df set");
  const TcpConnection connection = connect_tcp(a.name(), b.name(), inner_v4(b));
  ASSERT_EQ(connection.sender.send(pattern(16'000)), 0);
  EXPECT_TRUE(eventually([&] { return contains(a.ip("route get " + b.v4()), "mtu 2044"); }));
  EXPECT_GT(at_a.count("tx_drop_too_big"), 0);
  EXPECT_EQ(at_a.count("tx_fragmented"), 0);
}

class TunnelGro : public SystemTest {
 protected:
  void SetUp() override {
    if (!has_tunnel_offloads()) GTEST_SKIP() << "it takes Linux 6.17";
  }

  // They reach the daemon in one batch.
  void send(const Buffers& packets) {
    const Json link = at_b.show();
    at_b.daemon.pause();
    for (const Buffer& packet : packets) {
      stranger.send(Lid{link["lid"].get<uint16_t>()}, Qpn{link["qpn"].get<uint32_t>()},
                    testing::joined({testing::hex("0800 0000"), packet}));
    }
    at_b.daemon.resume();
  }

  // What a packet socket on ib0 sees of them.
  Buffers seen_of(Buffers packets) {
    // RFC 3692 leaves it to experiments.
    constexpr uint8_t kMarkerProtocol = 253;
    const Socket socket(b.name(), AF_PACKET, SOCK_RAW);
    sockaddr_ll place{};
    place.sll_family = AF_PACKET;
    place.sll_protocol = htons(ETH_P_ALL);
    place.sll_ifindex = Json::parse(b.ip("-json link show ib0"))[0]["ifindex"];
    EXPECT_EQ(::bind(socket.descriptor(), reinterpret_cast<const sockaddr*>(&place), sizeof place),
              0);
    socket.set_option(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1);
    packets.push_back(testing::ipv4_packet(kMarkerProtocol, {}));
    send(packets);
    Buffers seen;
    for (;;) {
      const std::string frame = socket.receive().value();
      const Buffer packet(frame.begin() + ETH_HLEN, frame.end());
      if (packet.at(0) != 0x45) continue;
      if (packet.at(ipv4::kProtocolAt) == kMarkerProtocol) return seen;
      seen.push_back(packet);
    }
  }

  bool merges() {
    const Buffers seen = seen_of(segments);
    EXPECT_TRUE(seen.size() == 1 || seen == segments);
    return seen.size() == 1;
  }

  void expect_ordinary_socket_to_get_each_datagram() {
    const Socket socket(b.name(), AF_INET, SOCK_DGRAM);
    const sockaddr_in port{AF_INET, htons(4789), {}, {}};
    ASSERT_EQ(::bind(socket.descriptor(), reinterpret_cast<const sockaddr*>(&port), sizeof port),
              0);
    send(segments);
    for (const Buffer& packet : segments) {
      ASSERT_EQ(socket.receive(), std::string(packet.begin() + 28, packet.end()));
    }
  }

  void add(const std::string& options) const {
    b.ip("link add vx up type vxlan dstport 4789 " + options);
  }

  // From 192.0.2.1 to b.
  const Buffers segments = testing::Tunnel{}.around_each(testing::tcp_stream(5));
  Interface& at_b = lab.start(b);
  Stranger stranger{lab.fabric()};
};

TEST_F(TunnelGro, FollowsTheDevice) {
  expect_ordinary_socket_to_get_each_datagram();
  for (const char* options :
       {"id 42 remote 192.0.2.1", "id 42 local 192.0.2.2", "id 42", "id 42 dev ib0", "external"}) {
    SCOPED_TRACE(options);
    add(options);
    EXPECT_TRUE(merges());
    b.ip("link set vx down");
    expect_ordinary_socket_to_get_each_datagram();
    b.ip("link set vx up");
    EXPECT_TRUE(merges());
    b.ip("link delete vx");
    expect_ordinary_socket_to_get_each_datagram();
  }
}

TEST_F(TunnelGro, ATunnelOfTheOtherFamilyLeavesThePortFree) {
  for (const char* options : {"id 42 remote 2001:db8::1", "id 42 local ::"}) {
    add(options);
    expect_ordinary_socket_to_get_each_datagram();
    b.ip("link delete vx");
  }
}

TEST_F(TunnelGro, SoDoesADeviceWhoseSocketIsInAnotherNamespace) {
  a.ip("link add vx netns " + b.name() + " type vxlan id 42 dstport 4789 remote 192.0.2.1");
  b.ip("link set vx up");
  expect_ordinary_socket_to_get_each_datagram();
}

TEST_F(TunnelGro, SoDoesADeviceThatHasLeft) {
  add("id 42 remote 192.0.2.1");
  EXPECT_TRUE(merges());
  b.ip("link set vx netns " + a.name());
  expect_ordinary_socket_to_get_each_datagram();
}

TEST_F(TunnelGro, WhatIsOnlyPassingThroughIsNotMerged) {
  add("id 42 local 192.0.2.2");
  b.ip("address delete 192.0.2.2/24 dev ib0");
  EXPECT_FALSE(merges());
  b.ip("address add 192.0.2.2/32 dev lo");
  EXPECT_TRUE(merges());
  b.ip("address delete 192.0.2.2/32 dev lo");
  EXPECT_FALSE(merges());
}

TEST_F(TunnelGro, FollowsTheMacAndAddressesOfABridge) {
  add("id 42 remote 192.0.2.1");
  const std::string mac = Json::parse(b.ip("-json link show ib0"))[0]["address"];
  b.ip("link add br0 address " + mac + " up type bridge");
  b.ip("link set ib0 master br0");
  EXPECT_FALSE(merges());
  b.ip("address add 192.0.2.2/24 dev br0");
  EXPECT_TRUE(merges());
  b.ip("link set br0 address 02:00:00:00:00:77");
  EXPECT_FALSE(merges());
}

TEST_F(TunnelGro, ADamagedSegmentKeepsItsChecksums) {
  add("id 42 remote 192.0.2.1");
  Buffers packets = testing::Tunnel{.has_checksum = false}.around_each(testing::tcp_stream(3));
  packets[1].back() ^= 1U;
  EXPECT_EQ(seen_of(packets), packets);
}

TEST_F(TunnelGro, FiltersJudgeEachFlowInsideAndOutside) {
  add("id 42 remote 192.0.2.1");
  b.ip("link set vx address 02:00:00:00:00:11");
  must_run({"nft",
            "table ip filter { counter passed {}; chain in { type filter hook prerouting priority "
            "0; udp sport 666 drop; tcp sport 2 drop; tcp dport 80 counter name passed drop; }; }"},
           {b.name()});
  const Buffers refused_inside = testing::Tunnel{}.around_each(testing::tcp_stream(5, {.port = 2}));
  const Buffers refused_outside =
      testing::Tunnel{.source_port = 666}.around_each(testing::tcp_stream(5, {.port = 3}));
  Buffers packets;
  for (size_t index = 0; index < segments.size(); ++index) {
    packets.insert(packets.end(), {refused_inside[index], refused_outside[index], segments[index]});
  }
  EXPECT_EQ(seen_of(packets).size(), 3);
  EXPECT_TRUE(eventually([&] {
    return contains(b.run("nft list counter ip filter passed").out, "packets 1 bytes 540");
  }));
}

using TunnelAfterUpgrade = SystemTest;

FileDescriptor tap_of(const Process& daemon) {
  const FileDescriptor process(static_cast<int>(::syscall(SYS_pidfd_open, daemon.id(), 0)));
  for (const auto& entry :
       std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", daemon.id()))) {
    std::error_code ignored;
    if (std::filesystem::read_symlink(entry, ignored).filename() != "tun") continue;
    return FileDescriptor(static_cast<int>(
        ::syscall(SYS_pidfd_getfd, process.get(), std::stoi(entry.path().filename()), 0)));
  }
  return {};
}

TEST_F(TunnelAfterUpgrade, ATapWithTheShortHeaderGoesOnWorking) {
  ServiceStandIn systemd(lab.scratch() + "/notify");
  const Words command{ipoibd(),  "ib0",    "--hca",     "soft:" + lab.fabric(),
                      "--netns", b.name(), "--address", b.v4() + "/24"};
  lab.start(a);
  FileDescriptor tap = tap_of(systemd.start(command));
  ASSERT_TRUE(b.pings(a.v4()));
  systemd.end();
  // As release 0.2.0 made it.
  const int short_header = 10;
  ASSERT_EQ(::ioctl(tap.get(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6), 0);
  ASSERT_EQ(::ioctl(tap.get(), TUNSETVNETHDRSZ, &short_header), 0);
  tap = {};
  const UdpSocket receiver(a.name(), a.v4());
  ASSERT_EQ(UdpSocket(b.name(), a.v4()).send_to(a.v4(), "waiting"), 0);

  systemd.start(command);
  EXPECT_EQ(receiver.receive(), "waiting");
  add_vxlan(a, b.v4());
  add_vxlan(b, a.v4());
  EXPECT_TRUE(carries_tcp(a, b, inner_v4(b)));
  EXPECT_TRUE(carries_tcp(b, a, inner_v4(a)));
  EXPECT_EQ(Json::parse(b.ctl("--json stats ib0").out).at("rx_drop_host_refused"), 0);
  EXPECT_EQ(systemd.end().status, 0);
}

}  // namespace
}  // namespace ipoib::lab
