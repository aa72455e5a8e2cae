// TCP segments as plain values, and what a host would do with them. None of the code under test
// is used here.
#pragma once

#include "netif/host/host_queue.h"
#include "tests/unit/wire/reference.h"

namespace ipoib::testing {

using Buffers = std::vector<Buffer>;

struct Segment {
  bool is_v6 = false;
  // IPv4 options, or one IPv6 extension header of type `extension`.
  Buffer ip_options{};
  uint8_t extension = 60;
  uint16_t id = 0xfffe;
  bool dont_fragment = true;
  uint16_t port = 1;
  // Close to the top, so that sequence numbers wrap.
  uint32_t sequence = 0xffffff00;
  uint8_t flags = tcp::kAck;
  Buffer options{};
  Buffer payload = noise(100);

  size_t transport_at() const { return (is_v6 ? 40 : 20) + ip_options.size(); }
  size_t header_size() const { return transport_at() + 20 + options.size(); }

  Buffer packet() const;

  // The one that its sender would send next.
  Segment next(size_t size = 100) const {
    Segment following = *this;
    ++following.id;
    following.sequence += static_cast<uint32_t>(payload.size());
    following.payload = noise(size, following.sequence);
    return following;
  }
};

// Gives a TCP packet its lengths and checksums.
inline Buffer sealed(Buffer packet, size_t transport_at) {
  if (is_ipv6(packet)) {
    store16(packet, 4, packet.size() - 40);
  } else {
    store16(packet, 2, packet.size());
    store16(packet, 10, 0);
    store16(packet, 10, 0xffffU - plain_sum(Bytes(packet).first(transport_at)));
  }
  store16(packet, transport_at + 16, 0);
  store16(packet, transport_at + 16, 0xffffU - plain_transport_sum(packet, transport_at, 6));
  return packet;
}

inline Buffer Segment::packet() const {
  Buffer tcp = joined({hex("0000 0050 00000000 00000007 0000 0400", 20), options, payload});
  store16(tcp, 0, port);
  store32(tcp, 4, sequence);
  store8(tcp, 12, (20 + options.size()) * 4);
  tcp[13] = flags;
  if (is_v6) {
    return sealed(ipv6_packet(ip_options.empty() ? 6 : extension, joined({ip_options, tcp})),
                  transport_at());
  }
  Buffer whole = ipv4_packet(6, tcp, ip_options);
  store16(whole, 4, id);
  store16(whole, 6, dont_fragment ? 0x4000 : 0);
  return sealed(whole, transport_at());
}

// As a host hands it over: the checksum field holds the sum of the pseudo-header alone.
inline Buffer unfinished(const Buffer& packet, size_t transport_at) {
  Buffer headers_only = first_bytes(packet, transport_at);
  headers_only.resize(packet.size());
  Buffer result = packet;
  store16(result, transport_at + 16, plain_transport_sum(headers_only, transport_at, 6));
  return result;
}

// The packets that a host would put on a wire if it forwarded this one.
inline Buffers forwarded(const Buffer& packet, const Offload& offload) {
  if (!offload.needs_checksum) return {packet};
  const size_t at = offload.checksum_start;
  if (offload.segment_size == 0) {
    Buffer finished = packet;
    store16(finished, at + offload.checksum_offset, 0xffffU - plain_sum(Bytes(packet).subspan(at)));
    return {finished};
  }
  const Bytes headers = Bytes(packet).first(at + packet[at + 12] / 16 * size_t{4});
  const Bytes payload = Bytes(packet).subspan(headers.size());
  Buffers segments;
  for (size_t done = 0; done < payload.size(); done += offload.segment_size) {
    const size_t size = std::min<size_t>(offload.segment_size, payload.size() - done);
    Buffer segment = joined({headers, payload.subspan(done, size)});
    if (!is_ipv6(packet)) store16(segment, 4, load16(packet, 4) + segments.size());
    store32(segment, at + 4, load32(packet, at + 4) + done);
    if (done > 0) segment[at + 13] &= uint8_t{0xff - tcp::kCwr};
    if (done + size < payload.size()) segment[at + 13] &= uint8_t{0xff - tcp::kFin - tcp::kPsh};
    segments.push_back(sealed(segment, at));
  }
  return segments;
}

}  // namespace ipoib::testing
