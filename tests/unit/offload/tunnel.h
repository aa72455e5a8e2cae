// Packets inside VXLAN or Geneve, built the slow way. None of the code under test is used here.
#pragma once

#include "tests/unit/offload/segment.h"

namespace ipoib::testing {

// Gives a UDP packet's datagram its checksum.
inline Buffer with_udp_checksum(Buffer packet, size_t udp_at) {
  store16(packet, udp_at + 6, 0);
  const auto checksum = static_cast<uint16_t>(~plain_transport_sum(packet, udp_at, 17));
  store16(packet, udp_at + 6, checksum != 0 ? checksum : 0xffff);
  return packet;
}

// The checksum field holds the sum of the pseudo-header alone.
inline Buffer with_partial_udp_checksum(Buffer packet, size_t udp_at) {
  Buffer headers_only = first_bytes(packet, udp_at);
  headers_only.resize(packet.size());
  store16(packet, udp_at + 6, plain_transport_sum(headers_only, udp_at, 17));
  return packet;
}

inline Buffer with_ipv4_fields(Buffer packet, size_t id, size_t fragment_field) {
  store16(packet, 2, packet.size());
  store16(packet, 4, id);
  store16(packet, 6, fragment_field);
  store16(packet, 10, 0);
  store16(packet, 10, 0xffffU - plain_sum(Bytes(packet).first(20)));
  return packet;
}

struct Tunnel {
  bool is_v6 = false;
  bool has_checksum = true;
  bool dont_fragment = false;
  uint16_t id = 0xfffd;
  uint16_t source_port = 50000;
  uint16_t port = 4789;
  // All that comes between UDP and the inner packet's EtherType.
  Buffer header = hex("08000000 00002a00 020000000011 020000000022");

  size_t udp_at() const { return is_v6 ? 40 : 20; }
  size_t inner_at() const { return udp_at() + 8 + header.size() + 2; }

  Buffer around(const Buffer& inner) const {
    Buffer udp = joined({Buffer(8), header, hex(is_ipv6(inner) ? "86dd" : "0800"), inner});
    store16(udp, 0, source_port);
    store16(udp, 2, port);
    store16(udp, 4, udp.size());
    const Buffer packet =
        is_v6 ? ipv6_packet(17, udp)
              : with_ipv4_fields(ipv4_packet(17, udp), id, dont_fragment ? 0x4000 : 0);
    return has_checksum ? with_udp_checksum(packet, udp_at()) : packet;
  }

  // With IDs that count up.
  Buffers around_each(const Buffers& inner) const {
    Buffers packets;
    for (Tunnel next = *this; packets.size() < inner.size(); ++next.id) {
      packets.push_back(next.around(inner[packets.size()]));
    }
    return packets;
  }

  // As a host hands over a GSO packet.
  Buffer around_gso(const Buffer& inner) const {
    return has_checksum ? with_partial_udp_checksum(around(inner), udp_at()) : around(inner);
  }

  // `inner` counts from the inner IP header.
  Offload offload(Offload inner) const {
    inner.checksum_start = static_cast<uint16_t>(inner.checksum_start + inner_at());
    inner.outer_udp_at = static_cast<uint16_t>(udp_at());
    inner.inner_ip_at = static_cast<uint16_t>(inner_at());
    inner.needs_outer_checksum = has_checksum;
    return inner;
  }
};

// `count` consecutive ones.
inline Buffers tcp_stream(size_t count, Segment segment = {}) {
  Buffers packets;
  for (; packets.size() < count; segment = segment.next()) packets.push_back(segment.packet());
  return packets;
}

}  // namespace ipoib::testing
