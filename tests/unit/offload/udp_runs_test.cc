// Coalescing UDP. What the host is handed is cut again the slow way, and must be what came in.
#include <gtest/gtest.h>

#include "netif/offload/coalescer.h"
#include "netif/offload/virtio_header.h"
#include "tests/unit/offload/segment.h"

namespace ipoib::testing {
namespace {

struct Datagram {
  bool is_v6 = false;
  uint8_t port = 1;
  Buffer payload = noise(100);
  bool has_checksum = true;
  bool is_to_group = false;
  uint8_t to_port = 9;

  size_t transport_at() const { return is_v6 ? 40 : 20; }

  Buffer frame() const {
    Buffer udp = joined({Buffer{0, port, 0, to_port, 0, 0, 0, 0}, payload});
    store16(udp, 4, udp.size());
    Buffer packet = is_v6 ? ipv6_packet(17, udp) : ipv4_packet(17, udp);
    const auto checksum = static_cast<uint16_t>(~plain_transport_sum(packet, transport_at(), 17));
    if (has_checksum) store16(packet, transport_at() + 6, checksum != 0 ? checksum : 0xffff);
    return joined({hex(is_to_group ? "01" : "02", 12), hex(is_v6 ? "86dd" : "0800"), packet});
  }
};

class UdpRuns : public ::testing::Test {
 protected:
  UdpRuns() { coalescer.set_joins_udp(true); }

  // The frames that the host gets. `parted` is what its kernel makes of them.
  size_t pass(Buffers frames) {
    for (Buffer& frame : frames) {
      coalescer.add(frame, IpHeader::parse(Bytes(frame).subspan(14), EtherType{load16(frame, 12)}));
    }
    parted.clear();
    const auto delivered = coalescer.finish();
    for (const HostFrame& frame : delivered) part(frame);
    return delivered.size();
  }

  void part(const HostFrame& frame) {
    Buffer whole;
    for (const Bytes piece : frame.pieces) whole = joined({whole, piece});
    if (frame.offload.segment_size == 0) return parted.push_back(whole);

    const Bytes packet = Bytes(whole).subspan(14);
    const size_t at = frame.offload.checksum_start;
    EXPECT_EQ(VirtioHeader::describing(frame).gso_type, 5);
    EXPECT_EQ(load16(packet, at + 4), packet.size() - at);
    Buffer headers_only = first_bytes(packet, at);
    headers_only.resize(packet.size());
    EXPECT_EQ(load16(packet, at + 6), plain_transport_sum(headers_only, at, 17));
    for (Bytes rest = packet.subspan(at + 8); !rest.empty();) {
      const size_t size = std::min<size_t>(rest.size(), frame.offload.segment_size);
      parted.push_back(Datagram{is_ipv6(packet), packet[at + 1], first_bytes(rest, size)}.frame());
      rest = rest.subspan(size);
    }
  }

  Counters counters;
  Coalescer coalescer{counters};
  Buffers parted;
};

TEST_F(UdpRuns, AFlowBecomesFramesOfAtMost64) {
  EXPECT_EQ(pass(Buffers(64, Datagram{}.frame())), 1U);
  EXPECT_EQ(pass(Buffers(65, Datagram{.is_v6 = true}.frame())), 2U);
  coalescer.set_joins_udp(false);
  EXPECT_EQ(pass(Buffers(3, Datagram{}.frame())), 3U);
}

TEST_F(UdpRuns, WhatMayNotBeJoinedPassesAsItIs) {
  for (const Buffer& frame :
       {Datagram{.payload = {}}.frame(), Datagram{.has_checksum = false}.frame(),
        Datagram{.is_to_group = true}.frame(),
        Datagram{.payload = noise(300), .to_port = 67}.frame(),
        patched(Datagram{}.frame(), 60, "0000")}) {
    EXPECT_EQ(pass({frame, frame}), 2U);
    EXPECT_EQ(parted, (Buffers{frame, frame}));
  }
}

TEST_F(UdpRuns, AnyMixKeepsEachFlowsDatagramsAndTheirOrder) {
  const auto flow_of = [](const Buffer& frame) {
    const bool is_v6 = is_ipv6(Bytes(frame).subspan(14));
    return std::pair{is_v6, frame[is_v6 ? 55 : 35]};
  };
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    Buffers frames(1 + random.next() % Coalescer::kMaxFrames);
    for (Buffer& frame : frames) {
      const size_t size = random.next() % 4 != 0 ? 50 : random.next() % 100;
      frame = Datagram{random.next() % 2 == 0, static_cast<uint8_t>(random.next() % (1 + seed % 6)),
                       noise(size, random.next()), random.next() % 30 != 0}
                  .frame();
    }
    pass(frames);
    std::ranges::stable_sort(frames, {}, flow_of);
    std::ranges::stable_sort(parted, {}, flow_of);
    ASSERT_EQ(parted, frames) << "seed " << seed;
  }
  EXPECT_GT(counters[Count::kRxCoalesced], 1000U);
}

}  // namespace
}  // namespace ipoib::testing
