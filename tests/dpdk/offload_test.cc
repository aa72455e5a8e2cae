// Each offload that the driver advertises, as a kernel on the fabric sees its result.
#include "tests/dpdk/port.h"

namespace ipoib::lab {
namespace {

constexpr size_t kVxlanSize = 8;

class Offloads : public PortTest {
 protected:
  void SetUp() override {
    PortTest::SetUp();
    tap = &start(a);
    ASSERT_EQ(a.run("ethtool -K ib0 gro off").status, 0);
    probe();
    rte_eth_dev_info info{};
    check(rte_eth_dev_info_get(id, &info));
    rte_eth_conf conf{};
    conf.txmode.offloads = info.tx_offload_capa;
    conf.rxmode.offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM;
    start_port(1, conf);
    wait_for_link();
    // It has heard of the change by the time that it answers.
    tap->show();
  }

  std::string packet_for_a(bool is_v6, const Transport& transport) const {
    return is_v6 ? ip_packet(b.v6(), a.v6(), transport) : ip_packet(b.v4(), a.v4(), transport);
  }

  // As a program that counts on the offload would leave them.
  static std::string without_checksums(const std::string& packet) {
    const IpHeader ip = header_of(packet);
    const size_t at = ip.protocol == IpProtocol::kTcp ? tcp::kChecksumAt : udp::kChecksumAt;
    const std::string spoilt = with_flipped_byte(packet, ip.transport_at + at);
    return ip.is_v6 ? spoilt : with_flipped_byte(spoilt, ipv4::kChecksumAt);
  }

  static void ask_for_checksums(rte_mbuf& mbuf, const std::string& packet) {
    const IpHeader ip = header_of(packet);
    const bool is_tcp = ip.protocol == IpProtocol::kTcp;
    mbuf.ol_flags |= (ip.is_v6 ? RTE_MBUF_F_TX_IPV6 : RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM) |
                     (is_tcp ? RTE_MBUF_F_TX_TCP_CKSUM : RTE_MBUF_F_TX_UDP_CKSUM);
    mbuf.tx_offload = rte_mbuf_tx_offload(EthernetHeader::kSize, ip.transport_at,
                                          is_tcp ? tcp::kHeaderSize : udp::kHeaderSize, 0, 0, 0, 0);
  }

  rte_mbuf* in_vxlan(bool is_v6, const std::string& inner) const {
    const std::string vxlan = std::string("\10\0\0\0\0\0\1\0", kVxlanSize) +
                              ethernet_frame(kUnknownMac, kUnknownMac, without_checksums(inner));
    const std::string outer = packet_for_a(is_v6, udp_with(vxlan, 1, 4789));
    rte_mbuf* mbuf = mbuf_of(without_checksums(outer));
    ask_for_checksums(*mbuf, inner);
    mbuf->ol_flags |= RTE_MBUF_F_TX_TUNNEL_VXLAN | RTE_MBUF_F_TX_OUTER_UDP_CKSUM |
                      (is_v6 ? RTE_MBUF_F_TX_OUTER_IPV6
                             : RTE_MBUF_F_TX_OUTER_IPV4 | RTE_MBUF_F_TX_OUTER_IP_CKSUM);
    mbuf->outer_l2_len = EthernetHeader::kSize;
    mbuf->outer_l3_len = is_v6 ? uint8_t{ipv6::kHeaderSize} : uint8_t{ipv4::kHeaderSize};
    mbuf->l2_len = udp::kHeaderSize + kVxlanSize + EthernetHeader::kSize;
    return mbuf;
  }

  static std::string inside_of(const std::string& outer) {
    EXPECT_TRUE(has_valid_checksums(outer));
    return outer.substr(header_of(outer).transport_at + udp::kHeaderSize + kVxlanSize +
                        EthernetHeader::kSize);
  }

  void prepare_and_send(rte_mbuf* mbuf) const {
    ASSERT_EQ(rte_eth_tx_prepare(id, 0, &mbuf, 1), 1);
    send(mbuf);
  }

  // Sends `mbuf` with TSO, and checks each segment that next() gives.
  void expect_segments(rte_mbuf* mbuf, const std::string& data,
                       const std::function<std::string()>& next) const {
    constexpr size_t kSegment = 400;
    mbuf->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
    mbuf->tso_segsz = kSegment;
    prepare_and_send(mbuf);
    for (size_t at = 0; at < data.size(); at += kSegment) {
      std::string segment = next();
      const size_t tcp_at = header_of(segment).transport_at;
      ASSERT_TRUE(has_valid_checksums(segment));
      ASSERT_EQ(load32(bytes_of(segment), tcp_at + tcp::kSequenceAt), at);
      ASSERT_EQ(segment.substr(tcp_at + tcp::kHeaderSize), data.substr(at, kSegment));
    }
  }

  Interface* tap = nullptr;
};
INSTANTIATE_TEST_SUITE_P(, Offloads, ModeTest::modes(), ModeTest::name);

// The first size is copied, and the second is sent from its mbuf.
TEST_P(Offloads, ChecksumsAreMade) {
  for (const bool is_v6 : {false, true}) {
    const Onlooker onlooker(a, is_v6);
    for (const std::string& data : {pattern(33), pattern(1001), pattern(1001, 1)}) {
      for (const Transport& transport : {udp_with(data), tcp_with(data)}) {
        const std::string packet = packet_for_a(is_v6, transport);
        rte_mbuf* mbuf = mbuf_of(without_checksums(packet));
        ask_for_checksums(*mbuf, packet);
        prepare_and_send(mbuf);
        ASSERT_EQ(onlooker.next(), packet);

        prepare_and_send(in_vxlan(is_v6, packet));
        ASSERT_EQ(inside_of(onlooker.next()), packet);
      }
    }
  }
  EXPECT_GT(xstat("tx_zero_copy"), 0U);
}

// The first size is one mbuf, and the second a chain.
TEST_P(Offloads, TcpIsSegmentedAlsoInsideATunnel) {
  for (const bool is_v6 : {false, true}) {
    const Onlooker onlooker(a, is_v6);
    for (const std::string& data : {pattern(1801), pattern(1801, 1), pattern(60001)}) {
      const std::string packet = packet_for_a(is_v6, tcp_with(data));
      rte_mbuf* mbuf = mbuf_of(without_checksums(packet));
      ask_for_checksums(*mbuf, packet);
      ASSERT_NO_FATAL_FAILURE(expect_segments(mbuf, data, [&] { return onlooker.next(); }));
      const Onlooker outer(a, !is_v6);
      ASSERT_NO_FATAL_FAILURE(
          expect_segments(in_vxlan(!is_v6, packet), data, [&] { return inside_of(outer.next()); }));
    }
  }
}

class OffloadsOnce : public Offloads {};
INSTANTIATE_TEST_SUITE_P(, OffloadsOnce, testing::Values("datagram"), ModeTest::name);

TEST_P(OffloadsOnce, AFlagThatCannotBeHonouredIsRefusedAndCounted) {
  const Onlooker onlooker(a, false);
  uint64_t refused = 0;
  for (const uint64_t flags :
       {RTE_MBUF_F_TX_VLAN, RTE_MBUF_F_TX_QINQ, RTE_MBUF_F_TX_MACSEC, RTE_MBUF_F_TX_SEC_OFFLOAD,
        RTE_MBUF_F_TX_UDP_SEG, RTE_MBUF_F_TX_SCTP_CKSUM,
        RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_TUNNEL_GRE,
        RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_TUNNEL_IPIP,
        RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_TUNNEL_GTP}) {
    rte_mbuf* mbuf = udp_to_a("refused");
    mbuf->ol_flags = flags;
    EXPECT_EQ(rte_eth_tx_prepare(id, 0, &mbuf, 1), 0);
    EXPECT_EQ(rte_errno, ENOTSUP);
    send(mbuf);
    ++refused;
  }
  send(udp_to_a("plain"));
  EXPECT_TRUE(onlooker.next().ends_with("plain"));
  EXPECT_EQ(xstat("tx_drop_offload"), refused);
  EXPECT_EQ(stats().oerrors, refused);
}

TEST_P(OffloadsOnce, ReceivedFramesHaveTheirTypeAndAVerdictOnEachChecksum) {
  const Broadcaster peer(*tap);
  const auto sees = [&](const std::string& packet, uint32_t type, uint64_t flags) {
    peer.send(packet);
    const Received received = receive(packet);
    EXPECT_EQ(received.packet_type, RTE_PTYPE_L2_ETHER | type);
    EXPECT_EQ(received.flags, flags);
  };
  const std::string four = ip_packet(a.v4(), b.v4(), udp_with("four"));
  const uint32_t udp4 = RTE_PTYPE_L3_IPV4 | RTE_PTYPE_L4_UDP;
  sees(four, udp4, RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD);
  sees(with_flipped_byte(four, 30), udp4, RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_BAD);
  sees(with_flipped_byte(four, ipv4::kChecksumAt), udp4,
       RTE_MBUF_F_RX_IP_CKSUM_BAD | RTE_MBUF_F_RX_L4_CKSUM_GOOD);
  sees(std::string(four).replace(26, 2, 2, 0), udp4, RTE_MBUF_F_RX_IP_CKSUM_GOOD);

  const std::string six = ip_packet(a.v6(), b.v6(), tcp_with("six"));
  const uint32_t tcp6 = RTE_PTYPE_L3_IPV6 | RTE_PTYPE_L4_TCP;
  sees(six, tcp6, RTE_MBUF_F_RX_L4_CKSUM_GOOD);
  sees(with_flipped_byte(six, 61), tcp6, RTE_MBUF_F_RX_L4_CKSUM_BAD);
}

}  // namespace
}  // namespace ipoib::lab
