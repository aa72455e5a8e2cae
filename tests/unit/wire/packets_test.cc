// Checksums, IP headers, cutting and ICMP errors.
#include <gtest/gtest.h>

#include "datapath/wire/checksum.h"
#include "datapath/wire/icmp.h"
#include "datapath/wire/membership.h"
#include "datapath/wire/segmentation.h"
#include "tests/unit/wire/reference.h"

namespace ipoib::testing {
namespace {

std::vector<ChecksumKernel> all_summers() {
  std::vector<ChecksumKernel> summers(checksum_kernels().begin(), checksum_kernels().end());
  summers.push_back({"sum_of", sum_of});
  return summers;
}

TEST(Checksum, GivesTheExampleOfRfc1071) {
  EXPECT_EQ(sum_of(hex("0001 f203 f4f5 f6f7")), 0xddf2);
  EXPECT_EQ(checksum_from(0x2ddf0), 0x220d);
  EXPECT_EQ(fold(~uint64_t{0}), 0xffff);
  EXPECT_TRUE(sum_is_valid(0x2ddf0 + 0x220d));
  EXPECT_FALSE(sum_is_valid(0));
}

TEST(Checksum, EveryKernelAgreesWithThePlainSumAtEveryLengthAndAlignment) {
  const Buffer source = noise(4200);
  const auto summers = all_summers();
  for (size_t size = 0; size <= source.size(); ++size) {
    const uint16_t expected = plain_sum(Bytes(source).first(size));
    for (size_t offset = 0; offset < 64; ++offset) {
      Buffer placed(offset + size, 0xa5);
      std::copy_n(source.data(), size, placed.data() + offset);
      for (const ChecksumKernel& kernel : summers) {
        ASSERT_EQ(kernel.sum(Bytes(placed).subspan(offset)), expected)
            << kernel.name << ", " << size << " bytes at " << offset;
      }
    }
  }
}

TEST(Checksum, NoKernelLosesACarryInALargePacket) {
  for (const size_t size : {65535, 65536, 262145}) {
    for (const Buffer& bytes :
         {Buffer(size, 0), Buffer(size, 0xff), Buffer(size, 0xfe), noise(size)}) {
      for (const ChecksumKernel& kernel : all_summers()) {
        EXPECT_EQ(kernel.sum(bytes), plain_sum(bytes)) << kernel.name << ", " << size;
      }
    }
  }
}

std::optional<IpHeader> parse_v4(Bytes packet) { return IpHeader::parse(packet, EtherType::kIpv4); }
std::optional<IpHeader> parse_v6(Bytes packet) { return IpHeader::parse(packet, EtherType::kIpv6); }
IpHeader header_of(Bytes packet) { return (is_ipv6(packet) ? parse_v6 : parse_v4)(packet).value(); }

TEST(IpHeader, ReadsIpv4AndIgnoresPadding) {
  const Buffer packet = joined({ipv4_packet(17, noise(9), hex("94040000")), noise(5)});
  const IpHeader header = header_of(packet);
  EXPECT_EQ(header.length, 33U);
  EXPECT_EQ(copy_of(header.transport(packet)), noise(9));
  EXPECT_EQ(header.source(packet), ip("192.0.2.1"));
  EXPECT_EQ(header.destination(packet), ip("192.0.2.2"));
  EXPECT_TRUE(header.carries(IpProtocol::kUdp));
  EXPECT_FALSE(header.is_source_routed);
}

TEST(IpHeader, SkipsIpv6ExtensionHeaders) {
  const Buffer packet = ipv6_packet(0, joined({hex("3c00", 8), hex("1101", 16), noise(9)}));
  const IpHeader header = header_of(packet);
  EXPECT_EQ(copy_of(header.transport(packet)), noise(9));
  EXPECT_EQ(header.source(packet), ip("fe80::1"));
  EXPECT_EQ(header.destination(packet), ip("fe80::2"));
  EXPECT_TRUE(header.carries(IpProtocol::kUdp));
  EXPECT_FALSE(header.is_source_routed);
}

TEST(IpHeader, NoticesFragmentsAndSourceRoutes) {
  for (const char* field : {"2000", "0001"}) {
    EXPECT_FALSE(header_of(patched(ipv4_packet(6, noise(24)), 6, field)).carries(IpProtocol::kTcp));
  }
  EXPECT_TRUE(header_of(ipv6_packet(44, hex("0600", 32))).is_fragment);
  for (const char* options : {"01 830704c0000209", "890704c0000209 00"}) {
    EXPECT_TRUE(header_of(ipv4_packet(6, {}, hex(options))).is_source_routed) << options;
  }
  for (const char* options : {"00 830704c0000209", "0700 8302", "8301 0000", "8305 0000"}) {
    EXPECT_FALSE(header_of(ipv4_packet(6, {}, hex(options))).is_source_routed) << options;
  }
  EXPECT_TRUE(header_of(ipv6_packet(43, hex("0602", 24))).is_source_routed);
}

TEST(IpHeader, RefusesTruncation) {
  const Buffer v4 = ipv4_packet(17, noise(9), hex("94040000"));
  for (size_t size = 0; size < v4.size(); ++size)
    EXPECT_FALSE(parse_v4(first_bytes(v4, size))) << size;
  const Buffer extensions = joined({hex("3c00", 8), hex("1101", 16)});
  const Buffer v6 = ipv6_packet(0, extensions);
  for (size_t size = 0; size < v6.size(); ++size)
    EXPECT_FALSE(parse_v6(first_bytes(v6, size))) << size;
  for (size_t size = 0; size < extensions.size(); ++size) {
    EXPECT_FALSE(parse_v6(ipv6_packet(0, first_bytes(extensions, size)))) << size;
  }
}

TEST(IpHeader, RefusesBadFields) {
  const Buffer v4 = ipv4_packet(17, noise(28));
  for (const char* start : {"65", "44", "40", "4d", "45000013", "45000031"}) {
    EXPECT_FALSE(parse_v4(patched(v4, 0, start))) << start;
  }
  EXPECT_FALSE(parse_v6(v4));
  EXPECT_FALSE(parse_v4(ipv6_packet(17, noise(28))));
  EXPECT_FALSE(IpHeader::parse(v4, EtherType::kArp));
}

// Cutting such a fragment would overflow its offset into the flags.
TEST(IpHeader, RefusesAFragmentThatEndsPastTheLargestDatagram) {
  EXPECT_TRUE(parse_v4(patched(ipv4_packet(17, noise(3)), 6, "1ffd")));
  EXPECT_FALSE(parse_v4(patched(ipv4_packet(17, noise(4)), 6, "1ffd")));
}

// Sequence number 0xffffff00, and a timestamp option.
Buffer tcp_header() {
  return hex("1000 2000 ffffff00 00000001 8010 ffff 0000 0000 0101080a 00000001 00000002");
}

TEST(IpHeader, MeasuresOnlyAWholeTcpHeader) {
  const auto measure = [](const Buffer& packet) {
    return header_of(packet).tcp_header_size(packet);
  };
  for (size_t size = 0; size <= 32; ++size) {
    EXPECT_EQ(measure(ipv4_packet(6, first_bytes(tcp_header(), size))), size == 32 ? 32U : 0U);
  }
  EXPECT_EQ(measure(ipv4_packet(6, patched(tcp_header(), 12, "40"))), 0U);
  EXPECT_EQ(measure(ipv4_packet(17, tcp_header())), 0U);
}

TEST(IpHeader, ChecksTransportChecksums) {
  const Buffer segment = joined({tcp_header(), noise(301)});
  for (Buffer packet : {ipv4_packet(6, segment), ipv6_packet(6, segment)}) {
    const size_t at = packet.size() - segment.size();
    store16(packet, at + 16, 0xffffU - plain_transport_sum(packet, at, 6));
    EXPECT_TRUE(header_of(packet).transport_checksum_is_valid(joined({packet, noise(3)})));
    packet.back() ^= 1U;
    EXPECT_FALSE(header_of(packet).transport_checksum_is_valid(packet));
  }
}

std::vector<Buffer> cut(const Buffer& packet, const SegmentPlan& plan) {
  std::vector<Buffer> pieces;
  for (size_t index = 0; index < plan.segment_count(packet.size()); ++index) {
    Buffer header = noise(plan.header_size);
    const Bytes slice = build_segment(header, packet, plan, index);
    pieces.push_back(joined({header, slice}));
  }
  return pieces;
}

std::vector<Buffer> cut_segments(const Buffer& packet, uint16_t mss) {
  const IpHeader header = header_of(packet);
  return cut(packet, {.kind = SegmentPlan::Kind::kTcpSegments,
                      .transport_at = static_cast<uint16_t>(header.transport_at),
                      .header_size = static_cast<uint16_t>(header.transport_at + 32),
                      .slice_size = mss,
                      .pseudo_header_sum = fold(header.pseudo_header_sum(packet))});
}

// A whole packet of each kind around `segment`, which is the `index`th of its burst.
std::vector<Buffer> tcp_packets(const Buffer& segment, size_t index) {
  std::vector<Buffer> packets = {ipv4_packet(6, segment), ipv4_packet(6, segment, hex("94040000")),
                                 ipv6_packet(6, segment),
                                 ipv6_packet(60, joined({hex("0600", 8), segment}))};
  for (Buffer& packet : packets) {
    const size_t at = packet.size() - segment.size();
    store16(packet, at + 16, 0xffffU - plain_transport_sum(packet, at, 6));
    if (is_ipv6(packet)) continue;
    store16(packet, 4, 0xfffe + index);
    store16(packet, 10, 0);
    store16(packet, 10, 0xffffU - plain_sum(Bytes(packet).first(at)));
  }
  return packets;
}

TEST(Segmenting, SegmentsAreThoseThatTcpWouldHaveSent) {
  const std::vector<std::pair<size_t, uint16_t>> sizes = {
      {0, 100}, {1, 100}, {100, 100}, {101, 100}, {300, 100}, {5, 1}, {1000, 333}, {65400, 1992}};
  for (const auto& [size, mss] : sizes) {
    const Buffer data = noise(size);
    const std::vector<Buffer> bursts = tcp_packets(joined({tcp_header(), data}), 0);
    for (size_t kind = 0; kind < bursts.size(); ++kind) {
      std::vector<Buffer> expected;
      for (size_t at = 0; at == 0 || at < size; at += mss) {
        Buffer segment =
            joined({tcp_header(), Bytes(data).subspan(at, std::min<size_t>(mss, size - at))});
        store32(segment, 4, 0xffffff00 + at);
        expected.push_back(tcp_packets(segment, expected.size())[kind]);
      }
      EXPECT_TRUE(cut_segments(bursts[kind], mss) == expected)
          << size << " by " << mss << ", " << kind;
    }
  }
}

TEST(Segmenting, EachFlagGoesToTheSegmentThatItConcerns) {
  // CWR, ECE, URG, ACK, PSH and FIN, with 150 urgent bytes.
  const Buffer header = patched(tcp_header(), 13, "f9 ffff 0000 0096");
  Buffer seen;
  for (const Buffer& piece : cut_segments(ipv4_packet(6, joined({header, noise(400)})), 100)) {
    EXPECT_EQ(plain_transport_sum(piece, 20, 6), 0xffff);
    seen = joined({seen, Bytes(piece).subspan(33, 1), Bytes(piece).subspan(38, 2)});
  }
  EXPECT_EQ(seen, hex("f0 0096  70 0032  50 0000  59 0000"));
}

std::vector<Buffer> cut_fragments(const Buffer& packet, uint16_t slice_size) {
  const auto header_size = static_cast<uint16_t>(header_of(packet).transport_at);
  return cut(packet, {.kind = SegmentPlan::Kind::kIpv4Fragments,
                      .transport_at = header_size,
                      .header_size = header_size,
                      .slice_size = slice_size,
                      .fragment_id = 0x1234});
}

// Empty unless the fragments are sound, in order, and have MF on all but the last.
Buffer reassemble(const std::vector<Buffer>& fragments) {
  Buffer data;
  for (const Buffer& fragment : fragments) {
    const size_t header_size = fragment[0] % 16 * size_t{4};
    const size_t flags = &fragment == &fragments.back() ? 0 : 0x2000;
    if (plain_sum(Bytes(fragment).first(header_size)) != 0xffff ||
        load16(fragment, 2) != fragment.size() || load16(fragment, 4) != 0x1234 ||
        data.size() % 8 != 0 || load16(fragment, 6) != flags + data.size() / 8) {
      return {};
    }
    data = joined({data, Bytes(fragment).subspan(header_size)});
  }
  return data;
}

TEST(Segmenting, FragmentsReassemble) {
  for (const size_t size : {1, 2023, 2024, 2025, 4048, 65515}) {
    const std::vector<Buffer> fragments = cut_fragments(ipv4_packet(17, noise(size)), 2024);
    EXPECT_EQ(fragments.size(), (size + 2023) / 2024);
    EXPECT_TRUE(reassemble(fragments) == noise(size)) << size;
  }
}

TEST(Segmenting, FragmentsOfFragmentsReassemble) {
  std::vector<Buffer> all;
  for (const Buffer& fragment : cut_fragments(ipv4_packet(17, noise(5000)), 2024)) {
    for (const Buffer& smaller : cut_fragments(fragment, 552)) all.push_back(smaller);
  }
  EXPECT_EQ(reassemble(all), noise(5000));
}

TEST(Segmenting, LaterFragmentsKeepOnlyCopiedOptions) {
  const Buffer options = hex("07070400000000 94040000 00");
  const std::vector<Buffer> fragments = cut_fragments(ipv4_packet(17, noise(16), options), 8);
  ASSERT_EQ(reassemble(fragments), noise(16));
  EXPECT_EQ(copy_of(Bytes(fragments[0]).subspan(20, 12)), options);
  EXPECT_EQ(copy_of(Bytes(fragments[1]).subspan(20, 12)), hex("01010101010101 94040000 00"));
}

Buffer too_big(const Buffer& packet) {
  Buffer error = noise(kLargestIcmpError);
  const IpAddress reporter = ip(is_ipv6(packet) ? "fe80::9" : "192.0.2.9");
  return first_bytes(error, write_too_big(error, packet, header_of(packet), reporter, 2044));
}

TEST(Icmp, FragmentationNeededQuotesWhatFitsIn576Bytes) {
  for (const size_t size : {0, 9, 528, 529, 3000}) {
    const Buffer packet = ipv4_packet(17, noise(size));
    const Buffer error = too_big(joined({packet, noise(4)}));
    ASSERT_EQ(error.size(), std::min<size_t>(576, 28 + packet.size()));
    EXPECT_EQ(load16(error, 2), error.size());
    EXPECT_EQ(plain_sum(Bytes(error).first(20)), 0xffff);
    EXPECT_EQ(plain_sum(Bytes(error).subspan(20)), 0xffff);
    EXPECT_EQ(patched(patched(patched(error, 2, "0000"), 10, "0000"), 22, "0000"),
              joined({hex("4500 0000 0000 0000 ff01 0000 c0000209 c0000201 0304 0000 0000 07fc"),
                      Bytes(packet).first(error.size() - 28)}));
  }
}

TEST(Icmp, PacketTooBigQuotesWhatFitsIn1280Bytes) {
  for (const size_t size : {0, 9, 1192, 1193, 3000}) {
    const Buffer packet = ipv6_packet(17, noise(size));
    const Buffer error = too_big(packet);
    ASSERT_EQ(error.size(), std::min<size_t>(1280, 48 + packet.size()));
    EXPECT_EQ(load16(error, 4), error.size() - 40);
    EXPECT_EQ(plain_transport_sum(error, 40, 58), 0xffff);
    EXPECT_EQ(patched(patched(error, 4, "0000"), 42, "0000"),
              joined({hex("60000000 0000 3aff"), ip("fe80::9").bytes(), ip("fe80::1").bytes(),
                      hex("0200 0000 000007fc"), Bytes(packet).first(error.size() - 48)}));
  }
}

TEST(Icmp, Rfc1122ForbidsSomeErrors) {
  const Buffer udp = ipv4_packet(17, noise(64));
  for (const char* source : {"00000000", "7f000001", "e0000001", "ffffffff"}) {
    EXPECT_TRUE(too_big(patched(udp, 12, source)).empty()) << source;
  }
  for (const char* destination : {"e0000001", "ffffffff"}) {
    EXPECT_TRUE(too_big(patched(udp, 16, destination)).empty()) << destination;
  }
  EXPECT_TRUE(too_big(patched(udp, 6, "0001")).empty()) << "a later fragment";
  EXPECT_FALSE(too_big(patched(udp, 6, "2000")).empty()) << "a first fragment";
  for (const char* type : {"03", "05", "0b"}) {
    EXPECT_TRUE(too_big(ipv4_packet(1, hex(type, 64))).empty()) << type;
  }
  EXPECT_FALSE(too_big(ipv4_packet(1, hex("08", 64))).empty()) << "an echo request";
}

TEST(Icmp, Rfc4443ForbidsSomeErrors) {
  const Buffer udp = ipv6_packet(17, noise(64));
  EXPECT_TRUE(too_big(patched(udp, 8, "ff02")).empty());
  EXPECT_TRUE(too_big(patched(patched(udp, 8, "0000"), 23, "00")).empty());
  EXPECT_FALSE(too_big(patched(udp, 24, "ff02")).empty()) << "path MTU discovery for a group";
  for (const char* type : {"01", "02", "89"}) {
    EXPECT_TRUE(too_big(ipv6_packet(58, hex(type, 64))).empty()) << type;
  }
  EXPECT_FALSE(too_big(ipv6_packet(58, hex("80", 64))).empty()) << "an echo request";
}

TEST(Icmp, RecognisesMembershipReports) {
  const auto reports = [](const Buffer& packet) {
    return reports_membership(packet, header_of(packet));
  };
  EXPECT_TRUE(reports(ipv4_packet(2, hex("22", 16), hex("94040000"))));
  EXPECT_FALSE(reports(ipv4_packet(17, hex("22", 16))));
  EXPECT_FALSE(reports(ipv6_packet(58, {})));
  for (unsigned type = 0; type < 256; ++type) {
    Buffer message = hex("3a00 05020000 0100", 32);
    store8(message, 8, type);
    EXPECT_EQ(reports(ipv6_packet(0, message)), type == 131 || type == 132 || type == 143) << type;
  }
}

}  // namespace
}  // namespace ipoib::testing
