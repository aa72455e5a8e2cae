#include <gtest/gtest.h>

#include <map>

#include "netif/offload/gro.h"
#include "netif/offload/gso.h"
#include "netif/offload/virtio_header.h"
#include "tests/unit/offload/segment.h"

namespace ipoib::testing {
namespace {

using Sizes = std::vector<size_t>;

constexpr uint16_t kSpareId = 0x5151;
constexpr std::string_view kTimestamps = "0101080a 00000001 00000002";

size_t between(Random& random, size_t least, size_t most) {
  return least + random.next() % (most - least + 1);
}
bool one_in(Random& random, unsigned odds) { return random.next() % odds == 0; }

EtherType type_of(Bytes packet) { return is_ipv6(packet) ? EtherType::kIpv6 : EtherType::kIpv4; }
IpHeader header_of(Bytes packet) { return IpHeader::parse(packet, type_of(packet)).value(); }

Offload tcp_offload(const Segment& gso, size_t segment_size = 0) {
  return {true, static_cast<uint16_t>(gso.transport_at()), 16, static_cast<uint16_t>(segment_size)};
}

// What leaves for a peer with that MTU. Nothing if the packet is too big.
Buffers segmented(Buffer packet, Offload offload, size_t mtu, bool to_group = false) {
  EXPECT_TRUE(offload_suits(offload, packet, header_of(packet)));
  const auto plan = plan_segments(packet, header_of(packet), offload, mtu, to_group, kSpareId);
  if (!plan) return {};
  if (plan->kind != SegmentPlan::Kind::kTcpSegments) complete_checksum(packet, offload);
  if (plan->kind == SegmentPlan::Kind::kWhole) return {packet};
  Buffers pieces;
  for (size_t index = 0; index < plan->segment_count(packet.size()); ++index) {
    Buffer header(plan->header_size);
    const Bytes slice = build_segment(header, packet, *plan, index);
    pieces.push_back(joined({header, slice}));
    EXPECT_LE(pieces.back().size(), mtu);
  }
  return pieces;
}

Buffer framed(const Buffer& packet) {
  return joined({hex("020000000001 060000000002"), hex(is_ipv6(packet) ? "86dd" : "0800"), packet});
}

// What the host gets of one batch.
struct Delivery {
  Buffers packets;
  // How many segments each holds, and all that the host would cut them into again.
  Sizes merged;
  Buffers segments;
  Counters counters;
};

Delivery coalesce_frames(Buffers frames, const GroPolicy& policy = {}) {
  Delivery delivery;
  GroTable coalescer(delivery.counters);
  coalescer.set_policy(policy);
  for (Buffer& frame : frames) coalescer.add(frame, header_of(Bytes(frame).subspan(14)));
  for (const HostFrame& frame : coalescer.finish()) {
    Buffer packet;
    for (const Bytes piece : frame.pieces) packet.insert(packet.end(), piece.begin(), piece.end());
    packet.erase(packet.begin(), packet.begin() + 14);
    const Buffers segments = forwarded(packet, frame.offload);
    delivery.packets.push_back(packet);
    delivery.merged.push_back(segments.size());
    delivery.segments.insert(delivery.segments.end(), segments.begin(), segments.end());
  }
  return delivery;
}

Delivery coalesce(Buffers packets, const GroPolicy& policy = {}) {
  std::ranges::transform(packets, packets.begin(), framed);
  return coalesce_frames(packets, policy);
}

Buffers packets_of(const std::vector<Segment>& segments) {
  Buffers packets(segments.size());
  std::ranges::transform(segments, packets.begin(), &Segment::packet);
  return packets;
}

std::vector<Segment> stream(const Segment& first, const Sizes& further) {
  std::vector<Segment> segments{first};
  for (const size_t size : further) segments.push_back(segments.back().next(size));
  return segments;
}

Segment any_segment(Random& random, size_t payload_size) {
  return {.is_v6 = one_in(random, 2),
          .id = static_cast<uint16_t>(0xffff - between(random, 0, 50)),
          .dont_fragment = one_in(random, 2),
          .sequence = static_cast<uint32_t>(0xffffffff - between(random, 0, 70000)),
          .flags = static_cast<uint8_t>(tcp::kAck | (one_in(random, 4) ? tcp::kEce : 0)),
          .options = hex(one_in(random, 2) ? kTimestamps : ""),
          .payload = noise(payload_size, random.next())};
}

TEST(Offload, AGsoPacketThatIsSegmentedToAnyMtuAndMergedIsTheSame) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    Random random(seed);
    const size_t slice = between(random, 1, one_in(random, 2) ? 40 : 4000);
    const size_t most = std::min<size_t>(slice * GroTable::kMaxFrames, 65535 - 72);
    Segment gso = any_segment(random, seed % 8 == 0 ? most : between(random, 1, most));
    if (one_in(random, 2)) gso.flags |= tcp::kPsh;
    const Buffer partial = unfinished(gso.packet(), gso.transport_at());

    // The MTU sets the size, or the host does, or the host knows nothing of offloads.
    const size_t mtu = gso.header_size() + slice;
    const Buffers pieces = seed % 3 == 0   ? segmented(partial, tcp_offload(gso, slice + 9), mtu)
                           : seed % 3 == 1 ? segmented(partial, tcp_offload(gso, slice), mtu + 9)
                                           : segmented(gso.packet(), {}, mtu);
    ASSERT_EQ(pieces, forwarded(partial, tcp_offload(gso, slice))) << "seed " << seed;
    const Delivery delivery = coalesce(pieces);
    ASSERT_EQ(delivery.packets, Buffers{partial}) << "seed " << seed;
    ASSERT_EQ(delivery.segments, pieces) << "seed " << seed;
  }
}

TEST(Gso, RepeatsIpOptionsAndGivesEachFlagToItsSegment) {
  for (Segment gso : {Segment{.ip_options = hex("94040000")},
                      Segment{.is_v6 = true, .ip_options = hex("0600 0104", 8)}}) {
    gso.flags |= tcp::kCwr | tcp::kPsh | tcp::kFin;
    const Buffer partial = unfinished(gso.packet(), gso.transport_at());
    const Buffers pieces = segmented(partial, tcp_offload(gso, 30), 1500);
    EXPECT_EQ(pieces.size(), 4U);
    EXPECT_EQ(pieces, forwarded(partial, tcp_offload(gso, 30)));
  }
}

TEST(Gso, NeverSegmentsWhatIsSignedOrOpensOrResets) {
  for (Segment whole :
       {Segment{.options = hex("0101 1312", 20)}, Segment{.options = hex("1d10", 16)},
        Segment{.flags = tcp::kSyn}, Segment{.flags = tcp::kRst | tcp::kAck}}) {
    const Buffer partial = unfinished(whole.packet(), 20);
    EXPECT_EQ(segmented(partial, tcp_offload(whole, 10), 1500), Buffers{whole.packet()});
    EXPECT_EQ(segmented(whole.packet(), {}, 100), Buffers{});
    whole.dont_fragment = false;
    EXPECT_EQ(load16(segmented(whole.packet(), {}, 100).at(0), 6), ipv4::kMoreFragments);
    whole.is_v6 = true;
    EXPECT_EQ(segmented(whole.packet(), {}, 100), Buffers{});
  }
}

TEST(Gso, RefusesHeadersThatLeaveNoRoomOrAreTooLongToRepeat) {
  EXPECT_EQ(segmented(Segment{}.packet(), {}, 41).size(), 100U);
  EXPECT_EQ(segmented(Segment{}.packet(), {}, 40).size(), 0U);
  EXPECT_EQ(
      segmented(Segment{.is_v6 = true, .ip_options = hex("0627", 320)}.packet(), {}, 450).size(),
      2U);
  EXPECT_EQ(
      segmented(Segment{.is_v6 = true, .ip_options = hex("0628", 328)}.packet(), {}, 450).size(),
      0U);
}

TEST(Gso, NoSegmentOfADamagedPacketLooksSound) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const Segment gso = any_segment(random, between(random, 201, 1000));
    Buffer packet = gso.packet();
    // Anywhere from the addresses on, but for the bytes that decide whether it is cut.
    const size_t at = between(random, gso.is_v6 ? 8 : 12, seed % 2 ? packet.size() - 1 : 59);
    if (at == gso.transport_at() + 12 || at == gso.transport_at() + 13) continue;
    packet[at] ^= static_cast<uint8_t>(1U << between(random, 0, 7));
    const Buffers pieces = segmented(packet, {}, gso.header_size() + 200);
    ASSERT_GE(pieces.size(), 2U) << "seed " << seed;
    for (const Buffer& piece : pieces) {
      ASSERT_NE(plain_transport_sum(piece, gso.transport_at(), 6), 0xffff) << "seed " << seed;
    }
  }
}

TEST(Gso, ChecksumsASourceRoutedPacketForItsFinalDestination) {
  for (const Segment& gso :
       {Segment{.ip_options = hex("01 8307 04 c0000202")},
        Segment{.is_v6 = true,
                .ip_options = joined({hex("0602 0201 00000000"), ip("fe80::2").bytes()}),
                .extension = 43}}) {
    const size_t destination_at = gso.is_v6 ? 24 : 16;
    const Buffer partial = unfinished(gso.packet(), gso.transport_at());
    for (const Buffers& pieces :
         {segmented(patched(partial, destination_at, "0a0b"), tcp_offload(gso, 60), 1500),
          segmented(patched(gso.packet(), destination_at, "0a0b"), {}, gso.header_size() + 60)}) {
      ASSERT_EQ(pieces.size(), 2U);
      for (const Buffer& piece : pieces) {
        const Buffer arrived = patched(piece, destination_at, gso.is_v6 ? "fe80" : "c000");
        EXPECT_EQ(plain_transport_sum(arrived, gso.transport_at(), 6), 0xffff);
      }
    }
  }
}

TEST(Gso, FragmentsForAnyMtuReassemble) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const size_t mtu = between(random, 68, 4092);
    const Buffer data = noise(seed == 0 ? 65515 : between(random, mtu, 5 * mtu), seed);
    // DF counts for nothing on the way to a group, but the ID under it cannot be used.
    const bool to_group = seed % 2 == 0;
    const Buffer packet = patched(ipv4_packet(17, data), 6, to_group ? "4000" : "0000");
    Buffer reassembled;
    for (const Buffer& piece : segmented(packet, {}, mtu, to_group)) {
      ASSERT_EQ(plain_sum(Bytes(piece).first(20)), 0xffff);
      ASSERT_EQ(load16(piece, 2), piece.size());
      ASSERT_EQ(load16(piece, 4), to_group ? kSpareId : 0xfffe);
      const size_t offset = reassembled.size();
      reassembled.insert(reassembled.end(), piece.begin() + 20, piece.end());
      ASSERT_EQ(load16(piece, 6) * 8U, offset + (reassembled.size() < data.size() ? 0x10000 : 0));
    }
    ASSERT_EQ(reassembled, data) << "seed " << seed;
  }
  EXPECT_EQ(segmented(ipv4_packet(17, noise(100)), {}, 119), Buffers{});
  EXPECT_EQ(segmented(ipv6_packet(17, noise(2000)), {}, 1280, true), Buffers{});
}

TEST(Gso, TakesOnlyOffloadsThatSuitThePacket) {
  const Buffer segment = Segment{}.packet();
  const Buffer datagram = ipv4_packet(17, Buffer(8));
  const auto suits = [](const Buffer& packet, const Offload& offload) {
    return offload_suits(offload, packet, header_of(packet));
  };
  EXPECT_TRUE(suits(segment, {true, 20, 16, 10}));
  EXPECT_FALSE(suits(segment, {true, 20, 6}));
  EXPECT_FALSE(suits(segment, {true, 24, 16}));
  EXPECT_FALSE(suits(patched(segment, 6, "2000"), {true, 20, 16, 10}));
  EXPECT_TRUE(suits(datagram, {true, 20, 6}));
  EXPECT_FALSE(suits(datagram, {true, 20, 7}));
  EXPECT_FALSE(suits(datagram, {true, 18, 6}));
  EXPECT_FALSE(suits(datagram, {true, 0xffff, 0xffff}));
  EXPECT_FALSE(suits(datagram, {true, 20, 6, 4}));
}

TEST(Gso, NeverGivesUdpTheChecksumThatMeansNone) {
  const Buffer packet = ipv4_packet(17, hex("fff7 0000 0008 0000"));
  EXPECT_EQ(load16(segmented(packet, {true, 20, 6}, 1500).at(0), 26), 0xffff);
}

TEST(GroTable, JoinsNothingThatDiffersInABitThatTheHostCouldNotRebuild) {
  for (const Segment& first :
       {Segment{.options = hex(kTimestamps)}, Segment{.dont_fragment = false},
        Segment{.is_v6 = true, .options = hex(kTimestamps)}}) {
    const size_t tcp_at = first.transport_at();
    for (size_t bit = 0; bit < 8 * first.header_size(); ++bit) {
      const size_t at = bit / 8;
      const auto mask = static_cast<uint8_t>(1U << bit % 8);
      Buffer second = first.next().packet();
      second[at] ^= mask;
      if (!IpHeader::parse(second, type_of(first.packet()))) continue;
      second = sealed(second, tcp_at);

      const bool is_fixed_id = !first.is_v6 && first.dont_fragment && load16(second, 4) == first.id;
      const bool may_join = second == first.next().packet() || is_fixed_id ||
                            (at == tcp_at + 13 && mask == tcp::kPsh);
      const Delivery delivery = coalesce({first.packet(), second});
      ASSERT_EQ(delivery.counters[Count::kRxCoalesced], may_join ? 1U : 0U) << "byte " << at;
    }
  }
}

TEST(GroTable, JoinsNothingFromOrToAnotherMac) {
  for (size_t at = 0; at < 12; ++at) {
    const Buffer second = patched(framed(Segment{}.next().packet()), at, "42");
    EXPECT_EQ(coalesce_frames({framed(Segment{}.packet()), second}).merged, (Sizes{1, 1}));
  }
}

TEST(GroTable, StopsMergingAtAPushAndLeavesEveryOtherEventAlone) {
  for (const uint8_t flag : {tcp::kPsh, tcp::kFin, tcp::kSyn, tcp::kRst, tcp::kUrg, tcp::kCwr}) {
    std::vector<Segment> segments = stream({}, Sizes(4, 100));
    segments[2].flags |= flag;
    const Delivery delivery = coalesce(packets_of(segments));
    EXPECT_EQ(delivery.merged, flag == tcp::kPsh ? (Sizes{3, 2}) : (Sizes{2, 1, 2})) << +flag;
    EXPECT_EQ(delivery.segments, packets_of(segments));

    for (Segment& segment : segments) segment.flags |= flag;
    EXPECT_EQ(coalesce(packets_of(segments)).merged, Sizes(5, 1)) << +flag;
  }
}

TEST(GroTable, JoinsOnlyEqualSizesAndAShorterLast) {
  EXPECT_EQ(coalesce(packets_of(stream({}, {100, 99, 99}))).merged, (Sizes{3, 1}));
  EXPECT_EQ(coalesce(packets_of(stream({}, {101, 101}))).merged, (Sizes{1, 2}));
  // TCP counts duplicate acknowledgements.
  EXPECT_EQ(coalesce(packets_of(stream({}, {0, 0, 0}))).merged, Sizes(4, 1));
}

TEST(GroTable, JoinsOnlyIdsThatCountUpOrAreFixedUnderDf) {
  const std::vector<std::tuple<bool, std::vector<uint16_t>, Sizes>> cases{
      {true, {7, 8, 9}, {3}},    {true, {7, 7, 7}, {3}},       {true, {7, 7, 9}, {2, 1}},
      {true, {7, 8, 7}, {2, 1}}, {true, {7, 9, 4}, {1, 1, 1}}, {false, {7, 7, 8}, {1, 2}}};
  for (const auto& [dont_fragment, ids, merged] : cases) {
    std::vector<Segment> segments = stream({.dont_fragment = dont_fragment}, {100, 100});
    for (size_t index = 0; index < ids.size(); ++index) segments[index].id = ids[index];
    EXPECT_EQ(coalesce(packets_of(segments)).merged, merged) << ids[1] << ' ' << ids[2];
  }
}

TEST(GroTable, StaysBelowTheHostsLimitForEachFamily) {
  const GroPolicy policy{.ipv4_max_size = 340, .ipv6_max_size = 361};
  EXPECT_EQ(coalesce(packets_of(stream({}, Sizes(3, 100))), policy).merged, (Sizes{2, 2}));
  EXPECT_EQ(coalesce(packets_of(stream({.is_v6 = true}, Sizes(3, 100))), policy).merged,
            (Sizes{3, 1}));
}

TEST(GroTable, MergesNoDamageAndLeavesItToAHostThatVerifies) {
  for (const size_t size : {size_t{100}, size_t{10'000}}) {
    for (size_t damaged = 0; damaged < 5; ++damaged) {
      Buffers packets = packets_of(stream({.payload = noise(size)}, Sizes(4, size)));
      packets[damaged].back() ^= 1U;
      const Delivery delivery = coalesce(packets, {.host_verifies_checksums = true});
      EXPECT_EQ(delivery.segments, packets);
      EXPECT_EQ(std::ranges::count(delivery.packets, packets[damaged]), 1);
      EXPECT_EQ(delivery.packets.size(), damaged % 4 == 0 ? 2U : 3U);
      EXPECT_EQ(coalesce(packets, {.is_enabled = false}).packets, packets);
    }
  }
}

TEST(GroTable, LeavesTheChecksumOfALoneSegmentThatEthernetCouldCarry) {
  const GroPolicy policy{.host_verifies_checksums = true};
  const Buffer jumbo = Segment{.payload = noise(9216 - 40)}.packet();
  const Buffer longer = Segment{.payload = noise(9217 - 40)}.packet();
  EXPECT_EQ(coalesce({jumbo}, policy).packets, Buffers{jumbo});
  EXPECT_EQ(coalesce({longer}, policy).packets, Buffers{unfinished(longer, 20)});
}

TEST(GroTable, JoinsNothingUnderIpOptions) {
  for (const Segment& first : {Segment{.ip_options = hex("94040000")},
                               Segment{.is_v6 = true, .ip_options = hex("0600 0104", 8)}}) {
    const Buffers packets = packets_of(stream(first, {100}));
    EXPECT_EQ(coalesce(packets).merged, (Sizes{1, 1}));
    EXPECT_EQ(coalesce(packets).segments, packets);
  }
}

TEST(GroTable, StopsAt64KiB) {
  for (const bool is_v6 : {false, true}) {
    const Segment first{.is_v6 = is_v6, .payload = noise(30000)};
    const size_t room = 65535 - first.header_size() - 60000;
    EXPECT_EQ(coalesce(packets_of(stream(first, {30000, room}))).merged, Sizes{3});
    EXPECT_EQ(coalesce(packets_of(stream(first, {30000, room + 1}))).merged, (Sizes{2, 1}));
  }
}

TEST(GroTable, LeavesWhatItCannotCheckToTheHostAndInItsPlace) {
  const Buffer routed = Segment{.ip_options = hex("01 8307 04 c0000209")}.packet();
  const Buffer fragment = patched(Segment{}.packet(), 6, "2000");
  for (const Buffer& opaque : {patched(routed, 16, "0a0b"), fragment, ipv4_packet(6, Buffer(19))}) {
    const Buffers packets{Segment{}.packet(), opaque, Segment{}.next().packet()};
    const Delivery delivery = coalesce(packets);
    EXPECT_EQ(delivery.segments, packets);
    EXPECT_EQ(delivery.packets.at(1), opaque);
  }
}

TEST(GroTable, FollowsAsManyFlowsAsItsLimit) {
  for (const size_t flows : {GroTable::kMaxOpenFlows, GroTable::kMaxOpenFlows + 1}) {
    std::vector<Segment> segments(flows);
    for (size_t flow = 0; flow < flows; ++flow) segments[flow].port = static_cast<uint16_t>(flow);
    for (size_t flow = flows; flow-- > 0;) segments.push_back(segments[flow].next());
    EXPECT_EQ(coalesce(packets_of(segments)).counters[Count::kRxCoalesced],
              GroTable::kMaxOpenFlows);
  }
}

// Mostly the next in its stream, and at times a resend, an event or another size.
Segment unruly_next(Random& random, const Segment& last) {
  Segment segment = last.next(one_in(random, 8) ? between(random, 0, 60) : 30);
  if (one_in(random, 12)) segment.sequence -= static_cast<uint32_t>(30 * between(random, 1, 3));
  if (one_in(random, 12)) ++segment.id;
  segment.flags = tcp::kAck;
  if (one_in(random, 8)) segment.flags ^= static_cast<uint8_t>(1U << between(random, 0, 7));
  return segment;
}

std::map<uint16_t, Buffers> by_flow(const Buffers& packets) {
  std::map<uint16_t, Buffers> flows;
  for (const Buffer& packet : packets) {
    flows[load16(packet, is_ipv6(packet) ? 40 : 20)].push_back(packet);
  }
  return flows;
}

TEST(GroTable, KeepsEachOfManyFlowsIntactAndInOrderAndDropsAllThatIsDamaged) {
  uint64_t joined_in_all = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    std::vector<Segment> flows(between(random, 1, 2 * GroTable::kMaxOpenFlows));
    for (size_t flow = 0; flow < flows.size(); ++flow) {
      flows[flow] = any_segment(random, 30);
      flows[flow].port = static_cast<uint16_t>(flow);
    }
    Buffers sent;
    Buffers sound;
    while (sent.size() < GroTable::kMaxFrames) {
      Segment& flow = flows[random.next() % flows.size()];
      const Segment segment = unruly_next(random, flow);
      sent.push_back(segment.packet());
      if (one_in(random, 16)) {
        sent.back()[between(random, segment.transport_at() + 14, sent.back().size() - 1)] ^= 0x10U;
        continue;
      }
      flow = segment;
      sound.push_back(sent.back());
    }
    const Delivery delivery = coalesce(sent);
    ASSERT_EQ(by_flow(delivery.segments), by_flow(sound)) << "seed " << seed;
    ASSERT_EQ(delivery.counters[Drop::kRxBadChecksum], sent.size() - sound.size());
    ASSERT_EQ(delivery.counters[Count::kRxCoalesced], sound.size() - delivery.packets.size());
    joined_in_all += delivery.counters[Count::kRxCoalesced];
  }
  EXPECT_GT(joined_in_all, 100 * GroTable::kMaxFrames / 4);
}

auto fields(const Offload& offload) {
  return std::tuple(offload.needs_checksum, offload.checksum_start, offload.checksum_offset,
                    offload.segment_size);
}

auto fields(const VirtioHeader& header) {
  return std::tuple(header.flags, header.gso_type, header.header_size, header.gso_size,
                    header.checksum_start, header.checksum_offset);
}

TEST(VirtioHeader, CountsFromTheEthernetHeaderAndNamesTheFamily) {
  const std::vector<std::tuple<Segment, Offload, VirtioHeader>> cases{
      {{.payload = {}}, {}, {0, 0, 54, 0, 0, 0}},
      {{}, {true, 20, 16}, {1, 0, 128, 0, 34, 16}},
      {{}, {true, 20, 16, 50}, {1, 1, 128, 50, 34, 16}},
      {{.is_v6 = true}, {true, 40, 16, 50}, {1, 4, 128, 50, 54, 16}},
      {{}, {true, 20, 6, 50}, {1, 5, 128, 50, 34, 6}}};
  for (const auto& [segment, offload, header] : cases) {
    const Buffer frame = framed(segment.packet());
    const Bytes piece = frame;
    EXPECT_EQ(fields(VirtioHeader::describing({offload, {&piece, 1}})), fields(header));
    EXPECT_EQ(fields(header.offload().value()), fields(offload));
  }
}

TEST(VirtioHeader, RefusesWhatWeDidNotOffer) {
  for (unsigned type = 1; type < 256; ++type) {
    const VirtioHeader header{.gso_type = static_cast<uint8_t>(type), .gso_size = 100};
    EXPECT_EQ(header.offload().has_value(), type % 128 == 1 || type % 128 == 4) << type;
    const VirtioHeader of_udp{1, static_cast<uint8_t>(type), 0, 100, 34, 6};
    EXPECT_EQ(of_udp.offload().has_value(), type % 128 == 5) << type;
  }
  EXPECT_FALSE((VirtioHeader{.gso_type = 1, .gso_size = 0}.offload()));
  EXPECT_FALSE((VirtioHeader{.flags = 1, .checksum_start = 13}.offload()));
}

}  // namespace
}  // namespace ipoib::testing
