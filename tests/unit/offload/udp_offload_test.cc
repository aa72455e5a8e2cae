// GRO and GSO of UDP, against the same done the slow way.
#include <gtest/gtest.h>

#include "netif/offload/gro.h"
#include "netif/offload/gso.h"
#include "netif/offload/udp_gso.h"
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

class UdpOffload : public ::testing::Test {
 protected:
  UdpOffload() { coalescer.set_policy({.merges_udp = true}); }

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
  GroTable coalescer{counters};
  Buffers parted;
};

TEST_F(UdpOffload, AFlowBecomesFramesOfAtMost64) {
  EXPECT_EQ(pass(Buffers(64, Datagram{}.frame())), 1U);
  EXPECT_EQ(pass(Buffers(65, Datagram{.is_v6 = true}.frame())), 2U);
  coalescer.set_policy({});
  EXPECT_EQ(pass(Buffers(3, Datagram{}.frame())), 3U);
}

TEST_F(UdpOffload, WhatMayNotBeJoinedPassesAsItIs) {
  for (const Buffer& frame :
       {Datagram{.payload = {}}.frame(), Datagram{.has_checksum = false}.frame(),
        Datagram{.is_to_group = true}.frame(),
        Datagram{.payload = noise(300), .to_port = 67}.frame(),
        patched(Datagram{}.frame(), 60, "0000")}) {
    EXPECT_EQ(pass({frame, frame}), 2U);
    EXPECT_EQ(parted, (Buffers{frame, frame}));
  }
}

TEST_F(UdpOffload, AnyMixKeepsEachFlowsDatagramsAndTheirOrder) {
  const auto flow_of = [](const Buffer& frame) {
    const bool is_v6 = is_ipv6(Bytes(frame).subspan(14));
    return std::pair{is_v6, frame[is_v6 ? 55 : 35]};
  };
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    Buffers frames(1 + random.next() % GroTable::kMaxFrames);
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

class UdpSplitting : public ::testing::Test {
 protected:
  // As a host hands it over, with the sum of the pseudo-header alone for a checksum.
  void offer(const Datagram& whole, uint16_t segment_size) {
    const auto at = static_cast<uint16_t>(whole.transport_at());
    const Buffer frame = whole.frame();
    Buffer headers_only = first_bytes(Bytes(frame).subspan(14), at);
    headers_only.resize(frame.size() - 14);
    Packet gso = pool.take(frame.size());
    store_bytes(gso.bytes(), 0, frame);
    store16(gso.bytes(), 14 + at + 6, plain_transport_sum(headers_only, at, 17));
    gso.meta().offload = {true, at, 6, segment_size};
    frames.push(std::move(gso));
  }

  // What would go on the wire.
  Buffers split(size_t limit) {
    Buffers sent;
    for (PacketList made; !frames.empty() && splitter.split_first(frames, made, limit);) {
      EXPECT_LE(made.size(), limit);
      while (!made.empty()) {
        const Packet datagram = made.pop();
        EXPECT_EQ(datagram.meta().offload.segment_size, 0);
        complete_checksum(datagram.bytes().subspan(14), datagram.meta().offload);
        sent.push_back(copy_of(datagram.bytes()));
      }
    }
    return sent;
  }

  static Buffers parts_of(const Datagram& whole, size_t size) {
    Buffers parts;
    for (Bytes rest = whole.payload; !rest.empty();) {
      const Buffer payload = first_bytes(rest, std::min(size, rest.size()));
      rest = rest.subspan(payload.size());
      Buffer frame = Datagram{.is_v6 = whole.is_v6, .payload = payload}.frame();
      if (!whole.is_v6) {
        store16(frame, 14 + 4, load16(frame, 14 + 4) + parts.size());
        store16(frame, 14 + 10, 0);
        store16(frame, 14 + 10, 0xffffU - plain_sum(Bytes(frame).subspan(14, 20)));
      }
      parts.push_back(frame);
    }
    return parts;
  }

  PacketPool pool;
  Counters counters;
  PacketList frames;
  UdpGso splitter{pool, counters};
};

TEST_F(UdpSplitting, AnyGsoPacketBecomesTheDatagramsThatItsSenderMeant) {
  size_t further = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const auto size = static_cast<uint16_t>(1 + random.next() % (seed % 2 == 0 ? 9 : 9000));
    const size_t total = 1 + random.next() % std::min(200 * size, 65507);
    const Datagram whole{.is_v6 = seed % 4 < 2, .payload = noise(total, seed)};
    const Buffers expected = parts_of(whole, size);
    offer(whole, size);
    ASSERT_TRUE(split(1 + seed % 70) == expected) << "seed " << seed;
    further += expected.size() - 1;
  }
  EXPECT_EQ(counters[Count::kTxSegmented], 200U);
  EXPECT_EQ(counters[Count::kTxGenerated], further);
}

TEST_F(UdpSplitting, AGsoPacketWaitsForBuffersAndLosesNothing) {
  const Datagram whole{.payload = noise(1000)};
  offer(whole, 100);
  PacketList taken;
  while (Packet packet = pool.take(1)) taken.push(std::move(packet));
  EXPECT_EQ(split(64), Buffers{});
  taken.pop();
  EXPECT_EQ(split(64), parts_of(whole, 100));
}

TEST_F(UdpSplitting, WhatOnlyClaimsToBeAGsoPacketIsCounted) {
  const std::vector<std::function<void(const Packet&)>> flaws{
      [](const Packet& gso) { gso.resize(13); },
      [](const Packet& gso) { gso.resize(100); },
      [](const Packet& gso) { gso.bytes()[14 + ipv4::kProtocolAt] = 6; },
      [](const Packet& gso) { store16(gso.bytes(), 14 + ipv4::kFragmentAt, 0x2000); },
      [](const Packet& gso) { store16(gso.bytes(), 14 + ipv4::kLengthAt, 28); },
      [](const Packet& gso) { gso.meta().offload.needs_checksum = false; },
      [](const Packet& gso) { gso.meta().offload.checksum_start = 60; }};
  for (const auto& spoil : flaws) {
    offer({}, 10);
    spoil(frames.front());
    EXPECT_EQ(split(64), Buffers{});
  }
  EXPECT_EQ(counters[Drop::kTxMalformed], flaws.size());
  EXPECT_EQ(pool.in_use(), 0U);
}

}  // namespace
}  // namespace ipoib::testing
