// The host's filters and packet sockets see what they would see on a NIC with the same settings.
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_link.h>
#include <netinet/in.h>
#include <sys/syscall.h>

#include <cstring>

#include "datapath/base/error.h"
#include "netif/host/tap/network_namespace.h"
#include "tests/system/fixture.h"
#include "tests/system/lab/service_stand_in.h"
#include "tests/system/lab/stranger.h"
#include "tests/unit/offload/segment.h"

namespace ipoib::lab {
namespace {

using testing::Buffer;
using testing::Buffers;
using testing::Segment;

// RFC 3692 leaves it to experiments.
constexpr uint8_t kMarkerProtocol = 253;

Buffers segments(size_t count) {
  Buffers packets;
  for (Segment segment; packets.size() < count; segment = segment.next()) {
    packets.push_back(segment.packet());
  }
  return packets;
}

Buffers datagrams(size_t count) {
  Buffer packet = testing::ipv4_packet(17, testing::hex("0001 0009 006c 0000", 108));
  store16(packet, 26, 0xffffU - testing::plain_transport_sum(packet, 20, 17));
  return {count, packet};
}

Buffer damaged(Buffer packet, size_t at) {
  packet[at] ^= 1U;
  return packet;
}

FileDescriptor bpf(int command, bpf_attr& attributes) {
  FileDescriptor made(
      static_cast<int>(::syscall(SYS_bpf, command, &attributes, sizeof attributes)));
  if (!made) throw_system_error(errno, "set up an XDP program");
  return made;
}

// A generic XDP program that passes everything. It stays attached while the descriptor is open.
FileDescriptor attach_xdp(const Host& host) {
  const std::array<bpf_insn, 2> code{
      {{BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, XDP_PASS}, {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}}};
  bpf_attr load;
  std::memset(&load, 0, sizeof load);
  bpf_attr link = load;
  load.prog_type = BPF_PROG_TYPE_XDP;
  load.insn_cnt = code.size();
  load.insns = reinterpret_cast<uintptr_t>(code.data());
  load.license = reinterpret_cast<uintptr_t>("MIT");
  const FileDescriptor program = bpf(BPF_PROG_LOAD, load);

  link.link_create.prog_fd = static_cast<uint32_t>(program.get());
  link.link_create.target_ifindex = Json::parse(host.ip("-json link show ib0"))[0]["ifindex"];
  link.link_create.attach_type = BPF_XDP;
  link.link_create.flags = XDP_FLAGS_SKB_MODE;
  const NamespaceVisit visit(NetworkNamespace::named(host.name()));
  return bpf(BPF_LINK_CREATE, link);
}

class Gro : public SystemTest {
 protected:
  static Json show(const Host& host) { return Json::parse(host.ctl("--json show ib0").out).at(0); }

  // The daemon answers only once it has seen what came before.
  static void set_features(const Host& host, const std::string& features) {
    must_run(split("ethtool -K ib0 " + features), {host.name()});
    show(host);
  }

  // What a packet socket sees of IPv4 packets that reach the daemon in one batch.
  Buffers seen_of(Buffers packets, const Host& host, const Process& daemon) {
    const Json link = show(host);
    const Socket socket(host.name(), AF_PACKET, SOCK_DGRAM, htons(ETH_P_IP));
    packets.push_back(testing::ipv4_packet(kMarkerProtocol, {}));
    if (!stranger) stranger.emplace(lab.fabric());
    daemon.pause();
    for (const Buffer& packet : packets) {
      stranger->send(Lid{link["lid"].get<uint16_t>()}, Qpn{link["qpn"].get<uint32_t>()},
                     testing::joined({testing::hex("0800 0000"), packet}));
    }
    daemon.resume();
    Buffers seen;
    for (;;) {
      const std::string packet = socket.receive().value();
      if (static_cast<uint8_t>(packet.at(ipv4::kProtocolAt)) == kMarkerProtocol) return seen;
      seen.emplace_back(packet.begin(), packet.end());
    }
  }

  std::optional<Stranger> stranger;
};

class GroOfOneHost : public Gro {
 protected:
  Buffers seen_of(const Buffers& packets) { return Gro::seen_of(packets, *at_b.host, at_b.daemon); }

  Interface& at_b = lab.start_bare(b, "ib0", "");
};

TEST_F(GroOfOneHost, UdpIsMergedOnlyWhileTheAdministratorAsks) {
  EXPECT_EQ(seen_of(datagrams(5)), datagrams(5));
  set_features(b, "rx-udp-gro-forwarding on");
  EXPECT_EQ(seen_of(datagrams(5)).size(), kernel_is_at_least("6.9") ? 1 : 5);
  set_features(b, "gro off");
  EXPECT_EQ(seen_of(datagrams(5)), datagrams(5));
  set_features(b, "gro on rx-udp-gro-forwarding off");
  EXPECT_EQ(seen_of(datagrams(5)), datagrams(5));
}

TEST_F(GroOfOneHost, WithGroOffEachPacketComesAsItWasSent) {
  Buffers packets = segments(5);
  packets.push_back(damaged(packets[0], 50));
  packets.push_back(damaged(packets[0], ipv4::kChecksumAt));
  set_features(b, "gro off");
  EXPECT_EQ(seen_of(packets), packets);
  EXPECT_EQ(at_b.count("rx_drop_bad_checksum"), 0);
  set_features(b, "gro on");
  EXPECT_EQ(seen_of(segments(5)).size(), 1);
}

TEST_F(GroOfOneHost, TcpThatIsNotMergedKeepsItsChecksumRightOrWrong) {
  Buffers packets = segments(3);
  packets[1] = damaged(packets[1], 50);
  packets.push_back(Segment{.flags = tcp::kSyn, .payload = {}}.packet());
  EXPECT_EQ(seen_of(packets), packets);
}

TEST_F(GroOfOneHost, MergedPacketsStayBelowTheInterfacesLimit) {
  // Linux gives IPv4 the same limit, and sends no notice.
  b.ip("link set ib0 gro_max_size 340");
  EXPECT_TRUE(eventually([&] { return seen_of(segments(6)).size() == 3; }));
}

TEST_F(GroOfOneHost, AnXdpProgramSeesEachPacket) {
  {
    const FileDescriptor program = attach_xdp(b);
    EXPECT_TRUE(eventually([&] { return seen_of(segments(5)) == segments(5); }));
  }
  EXPECT_TRUE(eventually([&] { return seen_of(segments(5)).size() == 1; }));
}

TEST_F(GroOfOneHost, FeaturesAreFollowedInAnotherNamespace) {
  b.ip("link set ib0 netns " + a.name());
  at_b.host = &a;
  a.ip("link set ib0 up");
  ASSERT_TRUE(eventually([&] { return contains(a.ctl("--json show").out, R"("carrier":true)"); }));
  EXPECT_EQ(seen_of(segments(5)).size(), 1);
  set_features(a, "gro off");
  EXPECT_EQ(seen_of(segments(5)), segments(5));
}

TEST_F(Gro, FeaturesHoldAcrossARestart) {
  ServiceStandIn systemd(lab.scratch() + "/notify");
  const Words command{ipoibd(), "ib0", "--hca", "soft:" + lab.fabric(), "--netns", b.name()};
  systemd.start(command);
  set_features(b, "gro off");
  systemd.end();
  const Process& daemon = systemd.start(command);
  EXPECT_EQ(seen_of(segments(5), b, daemon), segments(5));
  set_features(b, "gro on");
  EXPECT_EQ(seen_of(segments(5), b, daemon).size(), 1);
  EXPECT_EQ(systemd.end().status, 0);
}

TEST_F(Gro, EveryQueueFollowsTheFeatures) {
  const std::string options = "--mode connected --mtu 2000 --queues 3";
  lab.start(a, options);
  const Interface& at_b = lab.start(b, options);
  const auto merged_in_many_flows = [&] {
    const uint64_t before = at_b.count("rx_coalesced");
    for (int flow = 0; flow < 24; ++flow) EXPECT_TRUE(carries_tcp(a, b, b.v4(), 200'000));
    return at_b.count("rx_coalesced") - before;
  };
  EXPECT_GT(merged_in_many_flows(), 0);
  set_features(b, "gro off");
  EXPECT_EQ(merged_in_many_flows(), 0);
}

TEST_F(Gro, AFirewallJudgesEachDatagramByItself) {
  const Interface& at_a = lab.start(a);
  const Interface& at_b = lab.start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  must_run(
      {"nft",
       "table ip filter { chain in { type filter hook input priority 0; udp length > 308 drop; "
       "meta l4proto udp @th,64,8 0x78 drop; }; }"},
      {b.name()});
  const UdpSocket sender(a.name(), b.v4());
  const UdpSocket receiver(b.name(), b.v4());
  at_b.daemon.pause();
  for (const char letter : std::string("axbxcd")) {
    ASSERT_EQ(sender.send_to(b.v4(), std::string(300, letter)), 0);
  }
  ASSERT_TRUE(eventually([&] { return at_a.count("tx_backlog") == 0; }));
  at_b.daemon.resume();
  for (const char letter : std::string("abcd")) {
    ASSERT_EQ(receiver.receive(), std::string(300, letter));
  }
}

}  // namespace
}  // namespace ipoib::lab
