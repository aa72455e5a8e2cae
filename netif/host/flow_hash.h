// A flow is the packets with one pair of addresses and one protocol, and for TCP and UDP one pair
// of ports. They keep their order. A TAP's steering program computes this same hash in the kernel.
#pragma once

#include "datapath/wire/ethernet.h"
#include "datapath/wire/ip.h"

namespace ipoib {

class FlowHasher {
 public:
  static constexpr uint32_t kMultiplier = 0x2c1b3c6d;
  static constexpr unsigned kShift = 15;
  // Only a datagram's first fragment has ports. They are kept for the others, in so many places.
  static constexpr size_t kFragmentSlots = 256;

  // Zero for a frame that is not IP, or that ends within the fields that are hashed.
  uint32_t hash(Bytes frame) {
    if (frame.size() < EthernetHeader::kSize) return 0;
    const EtherType type{load16(frame, 2 * Mac::kSize)};
    const Bytes packet = frame.subspan(EthernetHeader::kSize);
    if (type == EtherType::kIpv4) return hash_v4(packet);
    return type == EtherType::kIpv6 ? hash_v6(packet) : 0;
  }

 private:
  struct Fragment {
    uint32_t id = 0;
    bool is_first = true;
    bool is_one = false;
  };

  static uint32_t mix(uint32_t hash, uint32_t word) {
    hash = (hash ^ word) * kMultiplier;
    return hash ^ hash >> kShift;
  }

  // One round would leave the low bits, which choose the queue, to a few bits of the source port.
  static uint32_t mix_ports(uint32_t hash, uint32_t ports) { return mix(mix(hash, ports), ports); }

  static uint32_t mix_words(Bytes words) {
    uint32_t hash = 0;
    for (size_t at = 0; at < words.size(); at += 4) hash = mix(hash, load32(words, at));
    return hash;
  }

  uint32_t hash_v4(Bytes packet) {
    if (packet.size() < ipv4::kHeaderSize) return 0;
    const unsigned field = load16(packet, ipv4::kFragmentAt);
    return finish(mix_words(packet.subspan(ipv4::kSourceAt, 8)), packet[ipv4::kProtocolAt], packet,
                  (packet[0] & 0xfU) * size_t{4},
                  {load16(packet, ipv4::kIdAt), (field & ipv4::kOffsetMask) == 0,
                   (field & (ipv4::kMoreFragments | ipv4::kOffsetMask)) != 0});
  }

  // Of the extension headers, it looks only into a fragment header that comes first.
  uint32_t hash_v6(Bytes packet) {
    constexpr size_t kAfterFragmentHeader = ipv6::kHeaderSize + 8;
    if (packet.size() < ipv6::kHeaderSize) return 0;
    const uint32_t hash = mix_words(packet.subspan(ipv6::kSourceAt, 32));
    const uint8_t next = packet[ipv6::kNextHeaderAt];
    if (next != raw(IpProtocol::kFragment)) {
      return finish(hash, next, packet, ipv6::kHeaderSize, {0, true, false});
    }
    if (packet.size() < kAfterFragmentHeader) return 0;
    const Bytes header = packet.subspan(ipv6::kHeaderSize);
    return finish(hash, header[0], packet, kAfterFragmentHeader,
                  {load32(header, 4), load16(header, 2) >> 3U == 0, true});
  }

  uint32_t finish(uint32_t hash, uint8_t protocol, Bytes packet, size_t ports_at,
                  Fragment fragment) {
    hash = mix(hash, protocol);
    if (protocol != raw(IpProtocol::kTcp) && protocol != raw(IpProtocol::kUdp)) return hash;
    uint32_t& kept = fragment_ports_[(hash ^ fragment.id) % kFragmentSlots];
    if (!fragment.is_first) return mix_ports(hash, kept);
    if (packet.size() < ports_at + 4) return 0;
    const uint32_t ports = load32(packet, ports_at);
    if (fragment.is_one) kept = ports;
    return mix_ports(hash, ports);
  }

  std::array<uint32_t, kFragmentSlots> fragment_ports_{};
};

}  // namespace ipoib
