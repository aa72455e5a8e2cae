// GSO and GRO inside UDP tunnels, against the same done the slow way.
#include <gtest/gtest.h>

#include "netif/offload/gro.h"
#include "netif/offload/gso.h"
#include "netif/offload/udp_gso.h"
#include "netif/offload/virtio_header.h"
#include "tests/unit/offload/tunnel.h"

namespace ipoib::testing {
namespace {

constexpr Mac kHostMac{{2, 0, 0, 0, 0, 1}};

IpHeader header_of(Bytes packet) {
  return IpHeader::parse(packet, is_ipv6(packet) ? EtherType::kIpv6 : EtherType::kIpv4).value();
}

Buffer framed(const Buffer& packet, const Mac& to = kHostMac) {
  return joined({to.bytes, hex("060000000002"), hex(is_ipv6(packet) ? "86dd" : "0800"), packet});
}

Buffer geneve_header(size_t option_words) {
  return joined({Buffer{static_cast<uint8_t>(option_words)}, hex("00 6558 00002a00"),
                 noise(4 * option_words), hex("020000000011 020000000022")});
}

// A GSO packet, and the segments that it stands for.
struct Gso {
  Buffer packet;
  Offload offload;
  Buffers segments;
};

Gso tcp_gso(const Tunnel& tunnel, const Segment& whole, size_t size) {
  const Offload inner{true, static_cast<uint16_t>(whole.transport_at()), 16,
                      static_cast<uint16_t>(size)};
  return {tunnel.around_gso(unfinished(whole.packet(), whole.transport_at())),
          tunnel.offload(inner), tunnel.around_each(forwarded(whole.packet(), inner))};
}

Gso udp_gso(const Tunnel& tunnel, bool is_v6, Bytes payload, size_t size) {
  const uint16_t at = is_v6 ? 40 : 20;
  const auto datagram = [&](Bytes data, size_t id) {
    Buffer udp = joined({hex("0001 0009", 8), data});
    store16(udp, 4, udp.size());
    return with_udp_checksum(
        is_v6 ? ipv6_packet(17, udp) : with_ipv4_fields(ipv4_packet(17, udp), id, 0), at);
  };
  Buffers datagrams;
  for (size_t done = 0; done < payload.size(); done += size) {
    datagrams.push_back(
        datagram(payload.subspan(done, std::min(size, payload.size() - done)), datagrams.size()));
  }
  return {tunnel.around_gso(with_partial_udp_checksum(datagram(payload, 0), at)),
          tunnel.offload({true, at, 6, static_cast<uint16_t>(size)}),
          tunnel.around_each(datagrams)};
}

// What leaves for a peer with that MTU. Nothing if the packet is too big.
Buffers sent(Gso gso, size_t mtu, bool to_group = false) {
  EXPECT_FALSE(UdpGso::is_gso(gso.offload));
  EXPECT_TRUE(offload_suits(gso.offload, gso.packet, header_of(gso.packet)));
  const auto plan = plan_segments(gso.packet, header_of(gso.packet), gso.offload, mtu, to_group, 0);
  if (!plan) return {};
  EXPECT_FALSE(adapter_can_checksum(header_of(gso.packet), gso.offload, *plan));
  if (plan->kind != SegmentPlan::Kind::kTcpSegments) complete_checksum(gso.packet, gso.offload);
  Buffers packets;
  for (size_t index = 0; index < plan->segment_count(gso.packet.size()); ++index) {
    Buffer header(plan->header_size);
    const Bytes slice = build_segment(header, gso.packet, *plan, index);
    EXPECT_FALSE(slice.empty());
    packets.push_back(joined({Bytes(header).first(plan->header_size_of(index)), slice}));
  }
  return packets;
}

// RFC 791.
Buffers fragmented(const Buffers& packets, size_t mtu) {
  Buffers fragments;
  for (const Buffer& packet : packets) {
    if (packet.size() <= mtu) {
      fragments.push_back(packet);
      continue;
    }
    for (Bytes rest = Bytes(packet).subspan(20); !rest.empty();) {
      const size_t offset = packet.size() - 20 - rest.size();
      const Bytes data = rest.first(std::min(rest.size(), (mtu - 20) / 8 * 8));
      rest = rest.subspan(data.size());
      fragments.push_back(with_ipv4_fields(joined({Bytes(packet).first(20), data}),
                                           load16(packet, 4),
                                           offset / 8 + (rest.empty() ? 0 : 0x2000)));
    }
  }
  return fragments;
}

TEST(TunnelGso, MakesTheSegmentsOfEachFamilyWithOrWithoutAChecksum) {
  for (unsigned bits = 0; bits < 16; ++bits) {
    const Tunnel tunnel{.is_v6 = (bits & 1U) != 0, .has_checksum = (bits & 2U) != 0};
    Segment whole{.is_v6 = (bits & 4U) != 0,
                  .flags = tcp::kAck | tcp::kPsh | tcp::kFin | tcp::kCwr,
                  .options = hex("0101080a 00000001 00000002"),
                  .payload = noise(60001)};
    if ((bits & 8U) != 0) whole.ip_options = hex(whole.is_v6 ? "0600" : "01010101", 8);
    const Gso gso = tcp_gso(tunnel, whole, 1397);
    EXPECT_TRUE(sent(gso, 2044) == gso.segments) << bits;
    EXPECT_TRUE(sent(gso, gso.segments[0].size()) == gso.segments) << bits;
  }
}

TEST(TunnelGso, ASegmentAboveTheMtuIsFragmented) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const size_t mtu = 252 + random.next() % 40;
    const size_t size = 210 + random.next() % 600;
    const Gso gso = tcp_gso({.has_checksum = seed % 2 == 0},
                            {.payload = noise(size + 1 + random.next() % 1500)}, size);
    ASSERT_EQ(sent(gso, mtu), fragmented(gso.segments, mtu)) << "seed " << seed;
  }
}

TEST(TunnelGso, ASegmentThatMayNotBeFragmentedIsTooBig) {
  const Segment whole{.payload = noise(9000)};
  const Gso with_df = tcp_gso({.dont_fragment = true}, whole, 4000);
  EXPECT_EQ(sent(with_df, 2044), Buffers{});
  EXPECT_EQ(sent(with_df, 2044, true), fragmented(with_df.segments, 2044));
  EXPECT_EQ(sent(tcp_gso({.is_v6 = true}, whole, 4000), 2044, true), Buffers{});
}

class TunnelGsoInBuffers : public ::testing::Test {
 protected:
  Packet packet_of(const Buffer& bytes, const Offload& offload) {
    Packet packet = pool.take(bytes.size());
    store_bytes(packet.bytes(), 0, bytes);
    packet.meta().offload = offload;
    return packet;
  }

  Buffers split(const Gso& gso) {
    EXPECT_TRUE(UdpGso::is_gso(gso.offload));
    EXPECT_FALSE(offload_suits(gso.offload, gso.packet, header_of(gso.packet)));
    PacketList frames;
    PacketList made;
    frames.push(packet_of(framed(gso.packet), gso.offload));
    UdpGso splitter(pool, counters);
    while (!frames.empty() && splitter.split_first(frames, made, 3)) continue;
    Buffers packets;
    while (!made.empty()) {
      const Packet frame = made.pop();
      EXPECT_FALSE(frame.meta().offload.needs_checksum || frame.meta().offload.is_tunnel_gso());
      packets.push_back(copy_of(frame.bytes().subspan(14)));
    }
    return packets;
  }

  PacketPool pool;
  Counters counters;
};

TEST_F(TunnelGsoInBuffers, UdpBecomesAFrameForEachDatagram) {
  for (unsigned bits = 0; bits < 8; ++bits) {
    const Gso gso = udp_gso({.is_v6 = (bits & 1U) != 0, .has_checksum = (bits & 2U) != 0},
                            (bits & 4U) != 0, noise(1000), 99);
    EXPECT_EQ(split(gso), gso.segments) << bits;
  }
}

TEST_F(TunnelGsoInBuffers, SoDoesTcpUnderTheLongestGeneveHeader) {
  const Gso gso = tcp_gso({.is_v6 = true, .header = geneve_header(63)},
                          {.is_v6 = true, .payload = noise(1000)}, 99);
  EXPECT_EQ(split(gso), gso.segments);
}

TEST_F(TunnelGsoInBuffers, MalformedUdpIsCounted) {
  Gso gso = udp_gso({}, false, noise(1000), 99);
  gso.offload.inner_ip_at += 2;
  EXPECT_EQ(split(gso), Buffers{});
  EXPECT_EQ(counters[Drop::kTxMalformed], 1U);
}

TEST_F(TunnelGsoInBuffers, OfAPacketThatIsTooBigALastSegmentThatFitsIsKept) {
  const Gso gso = tcp_gso({.dont_fragment = true}, {.payload = noise(9000)}, 4000);
  const Buffer bytes = joined({hex("0800 0000"), gso.packet});
  const Packet packet = packet_of(bytes, gso.offload);
  packet.meta().ip = header_of(gso.packet);
  const size_t mtu = gso.segments.back().size();
  EXPECT_FALSE(keep_last_segment(packet, mtu - 1, pool));

  const Packet refused = keep_last_segment(packet, mtu, pool);
  ASSERT_TRUE(refused);
  EXPECT_EQ(copy_of(refused.bytes()), first_bytes(bytes, 4 + 1280));
  EXPECT_EQ(refused.meta().exceeded_mtu, mtu);
  EXPECT_EQ(copy_of(packet.bytes().subspan(4)), gso.segments.back());
  EXPECT_TRUE(goes_whole(*packet.meta().ip, packet.meta().offload, mtu));
}

TEST(TunnelGso, RefusesAnOffloadThatDoesNotDescribeThePacket) {
  const Gso gso = tcp_gso({}, {.payload = noise(300)}, 100);
  for (const auto field : {&Offload::checksum_start, &Offload::checksum_offset,
                           &Offload::outer_udp_at, &Offload::inner_ip_at}) {
    for (unsigned value = 0; value < 500; ++value) {
      Offload offload = gso.offload;
      offload.*field = static_cast<uint16_t>(value);
      ASSERT_EQ(offload_suits(offload, gso.packet, header_of(gso.packet)),
                value == gso.offload.*field);
    }
  }
  // The outer protocol, the UDP length, and the inner length, offset and protocol.
  for (const size_t at : {9, 25, 53, 57, 59}) {
    Buffer packet = gso.packet;
    packet[at] ^= 4U;
    EXPECT_FALSE(offload_suits(gso.offload, packet, header_of(packet))) << at;
  }
}

TEST(TunnelVirtioHeader, HasTheLayoutOfVirtio) {
  const Gso gso = tcp_gso({.is_v6 = true}, {.payload = noise(3000)}, 1400);
  const Buffer frame = framed(gso.packet);
  const Bytes piece = frame;
  VirtioHeader header = VirtioHeader::describing({gso.offload, {&piece, 1}});
  if constexpr (std::endian::native == std::endian::little) {
    EXPECT_EQ(copy_of(std::bit_cast<std::array<uint8_t, 24>>(header)),
              hex("09 41 8000 7805 6800 1000 0000 00000000 0000 0000 3600 5400"));
  }
  const Offload back = header.offload().value();
  EXPECT_EQ(std::tuple(back.outer_udp_at, back.inner_ip_at, back.checksum_start,
                       back.needs_outer_checksum),
            std::tuple(40, 70, 90, true));

  for (unsigned type = 0x20; type < 0x80; ++type) {
    header.gso_type = static_cast<uint8_t>(type);
    EXPECT_EQ(header.offload().has_value(),
              type == 0x21 || type == 0x24 || type == 0x41 || type == 0x44);
  }
  header.gso_type = 0x21;
  header.flags = 0;
  EXPECT_FALSE(header.offload());
}

class TunnelGro : public ::testing::Test {
 protected:
  // How many segments each frame for the host holds. Fills in `delivered` and `offloads`.
  std::vector<size_t> merged(const Buffers& packets, const Mac& to = kHostMac) {
    Counters counters;
    GroTable table(counters);
    table.set_policy(policy);
    Buffers frames;
    for (const Buffer& packet : packets) frames.push_back(framed(packet, to));
    // The adapter vouches for each outer checksum, which must not count for the inner one.
    for (Buffer& frame : frames) table.add(frame, header_of(Bytes(frame).subspan(14)), true);
    std::vector<size_t> counts;
    delivered.clear();
    offloads.clear();
    for (const HostFrame& frame : table.finish()) {
      Buffer whole;
      for (const Bytes piece : frame.pieces) whole = joined({whole, piece});
      delivered.push_back(copy_of(Bytes(whole).subspan(14)));
      offloads.push_back(frame.offload);
      counts.push_back(frame.pieces.size());
    }
    return counts;
  }

  bool pass_as_they_are(const Buffers& packets, const Mac& to = kHostMac) {
    merged(packets, to);
    return delivered == packets && std::ranges::none_of(offloads, &Offload::needs_checksum);
  }

  using Counts = std::vector<size_t>;
  GroPolicy policy{
      .host_verifies_checksums = true,
      .tunnel_mac = kHostMac,
      .tunnels = {{{ip("192.0.2.2"), 4789}, {ip("fe80::2"), 4789}, {ip("192.0.2.2"), 6081, true}}}};
  Buffers delivered;
  std::vector<Offload> offloads;
};

TEST_F(TunnelGro, MakesTheGsoPacketThatTheSegmentsCameFrom) {
  const Buffer tagged = joined({Tunnel{}.header, hex("8100 0007")});
  for (const Tunnel& tunnel :
       {Tunnel{}, Tunnel{.has_checksum = false}, Tunnel{.is_v6 = true},
        Tunnel{.is_v6 = true, .has_checksum = false}, Tunnel{.header = tagged},
        Tunnel{.port = 6081, .header = geneve_header(0)},
        Tunnel{.port = 6081, .header = geneve_header(3)}}) {
    for (const bool is_v6 : {false, true}) {
      const Gso gso = tcp_gso(
          tunnel, {.is_v6 = is_v6, .flags = tcp::kAck | tcp::kPsh, .payload = noise(999)}, 101);
      ASSERT_EQ(merged(gso.segments), Counts{10});
      EXPECT_EQ(delivered[0], gso.packet);
      const auto fields = [](const Offload& one) {
        return std::tuple(one.needs_checksum, one.checksum_start, one.checksum_offset,
                          one.segment_size, one.outer_udp_at, one.inner_ip_at,
                          one.needs_outer_checksum);
      };
      EXPECT_EQ(fields(offloads[0]), fields(gso.offload));
    }
  }
}

TEST_F(TunnelGro, MergesOnlyWhatReachesATunnel) {
  const Buffers packets = Tunnel{}.around_each(tcp_stream(3));
  EXPECT_TRUE(pass_as_they_are(Tunnel{.port = 4790}.around_each(tcp_stream(3))));
  EXPECT_TRUE(pass_as_they_are(Tunnel{.port = 6081}.around_each(tcp_stream(3))));
  EXPECT_TRUE(pass_as_they_are(packets, {{2, 0, 0, 0, 0, 2}}));
  policy.is_enabled = false;
  EXPECT_TRUE(pass_as_they_are(packets));
  policy.is_enabled = true;
  policy.tunnels[0].address = ip("192.0.2.3");
  EXPECT_TRUE(pass_as_they_are(packets));
}

TEST_F(TunnelGro, ADamagedPacketPassesAsItIsAndInItsPlace) {
  for (const bool has_checksum : {false, true}) {
    const Tunnel tunnel{.has_checksum = has_checksum};
    const Buffers sound = tunnel.around_each(tcp_stream(3));
    // From the UDP header on, since the receiver checks the outer IP header.
    for (size_t at = 20; at < sound[1].size(); ++at) {
      Buffers packets = sound;
      packets[1][at] ^= 0x10U;
      ASSERT_TRUE(pass_as_they_are(packets)) << at;
      if (!has_checksum || at < tunnel.inner_at()) continue;
      packets[1] = with_udp_checksum(packets[1], 20);
      ASSERT_TRUE(pass_as_they_are(packets)) << at;
    }
  }
}

TEST_F(TunnelGro, OuterHeadersMustMatch) {
  const Buffers inner = tcp_stream(2);
  const Buffer first = Tunnel{.id = 1}.around(inner[0]);
  const Buffer second = Tunnel{.id = 2}.around(inner[1]);
  ASSERT_EQ(merged({first, second}), Counts{2});
  const Buffer congested = with_ipv4_fields(patched(second, 1, "03"), 2, 0);
  for (const Buffer& other :
       {congested, inner[1], Tunnel{.id = 1}.around(inner[1]), Tunnel{.id = 3}.around(inner[1]),
        Tunnel{.has_checksum = false, .id = 2}.around(inner[1]),
        Tunnel{.id = 2, .source_port = 7}.around(inner[1]),
        Tunnel{.id = 2, .header = patched(Tunnel{}.header, 6, "2b")}.around(inner[1]),
        Tunnel{.id = 2, .header = patched(Tunnel{}.header, 13, "12")}.around(inner[1])}) {
    EXPECT_TRUE(pass_as_they_are({first, other}));
  }
}

TEST_F(TunnelGro, NothingPassesAnInnerFragment) {
  Buffers inner = tcp_stream(4);
  inner.insert(inner.begin() + 2, with_ipv4_fields(inner[0], 9, 0x2000));
  const Tunnel tunnel{.is_v6 = true};
  EXPECT_EQ(merged(tunnel.around_each(inner)), (Counts{2, 1, 2}));
}

TEST_F(TunnelGro, TheSizeLimitIsTheOuterPackets) {
  policy.ipv6_max_size = 70 + 40 + 300;
  EXPECT_EQ(merged(Tunnel{.is_v6 = true}.around_each(tcp_stream(4))), (Counts{2, 2}));
  EXPECT_EQ(merged(Tunnel{}.around_each(tcp_stream(4, {.is_v6 = true}))), Counts{4});

  const Segment first{.payload = noise(32740)};
  EXPECT_EQ(merged(Tunnel{}.around_each({first.packet(), first.next(32740).packet()})),
            (Counts{1, 1}));
}

}  // namespace
}  // namespace ipoib::testing
