#include "netif/offload/gro.h"

#include <cstring>

#include "datapath/base/check.h"
#include "datapath/wire/checksum.h"
#include "datapath/wire/dhcp.h"
#include "netif/offload/tunnel_gro.h"

namespace ipoib {
namespace {

constexpr size_t kLargestMergedPacket = 0xffff;
constexpr size_t kPortsSize = 4;

bool same(Bytes one, Bytes other) {
  return one.size() == other.size() && std::memcmp(one.data(), other.data(), one.size()) == 0;
}

bool same_between(Bytes one, Bytes other, size_t from, size_t to) {
  return std::memcmp(&one[from], &other[from], to - from) == 0;
}

bool is_ipv6(Bytes packet) { return packet[0] >> 4U == 6; }

// Data with no event in it, under an IP header with no options.
bool is_plain_data(Bytes packet, const IpHeader& ip, size_t header_size) {
  const unsigned flags = packet[ip.transport_at + tcp::kFlagsAt];
  return ip.length > header_size && (flags & ~unsigned{tcp::kPsh | tcp::kEce}) == tcp::kAck &&
         ip.transport_at == (ip.is_v6 ? ipv6::kHeaderSize : ipv4::kHeaderSize);
}

// For one host, with data, and with a checksum, since the host would give each piece one. A packet
// socket sees a merged packet whole, and DHCP servers read from one.
bool is_plain_datagram(Bytes frame, const IpHeader& ip) {
  const Bytes datagram = ip.transport(frame.subspan(EthernetHeader::kSize));
  return ip.carries(IpProtocol::kUdp) && !Mac::parse(frame, 0).is_multicast() &&
         ip.transport_at == (ip.is_v6 ? ipv6::kHeaderSize : ipv4::kHeaderSize) &&
         datagram.size() > udp::kHeaderSize &&
         load16(datagram, udp::kLengthAt) == datagram.size() &&
         load16(datagram, udp::kChecksumAt) != 0 &&
         !DhcpMessage::is_to_its_port(frame.subspan(EthernetHeader::kSize), ip);
}

bool ip_headers_match(Bytes first, Bytes next, bool is_v6) {
  if (is_v6) {
    return same_between(first, next, 0, ipv6::kLengthAt) &&
           same_between(first, next, ipv6::kNextHeaderAt, ipv6::kSourceAt);
  }
  return same_between(first, next, 0, ipv4::kLengthAt) &&
         same_between(first, next, ipv4::kFragmentAt, ipv4::kChecksumAt);
}

uint16_t id_step(Bytes first, Bytes next) {
  return static_cast<uint16_t>(load16(next, ipv4::kIdAt) - load16(first, ipv4::kIdAt));
}

// IDs count up, or under DF they may all be the same. Every release of Linux merges those two.
bool id_follows(Bytes first, Bytes next, size_t segments, bool has_fixed_id) {
  const uint16_t step = id_step(first, next);
  if (segments > 1) return step == (has_fixed_id ? 0 : segments);
  return step == 1 || (step == 0 && (load16(first, ipv4::kFragmentAt) & ipv4::kDontFragment) != 0);
}

bool tcp_headers_match(Bytes first, Bytes next, size_t payload_so_far) {
  return load32(next, tcp::kSequenceAt) ==
             static_cast<uint32_t>(load32(first, tcp::kSequenceAt) + payload_so_far) &&
         same_between(first, next, tcp::kAcknowledgementAt, tcp::kFlagsAt) &&
         (first[tcp::kFlagsAt] | tcp::kPsh) == (next[tcp::kFlagsAt] | tcp::kPsh) &&
         same_between(first, next, tcp::kWindowAt, tcp::kChecksumAt) &&
         same(first.subspan(tcp::kUrgentAt), next.subspan(tcp::kUrgentAt));
}

}  // namespace

void GroTable::add(MutableBytes frame, const std::optional<IpHeader>& ip, bool is_verified) {
  if (!ip || !policy_.is_enabled) {
    start_entry(frame);
    return;
  }
  const Bytes packet = frame.subspan(EthernetHeader::kSize);
  is_verified = is_verified && !ip->is_v6;
  if (const size_t tcp_size = ip->is_source_routed ? 0 : ip->tcp_header_size(packet)) {
    if (!is_verified && !policy_.host_verifies_checksums) {
      if (!ip->transport_checksum_is_valid(packet)) return counters_.add(Drop::kRxBadChecksum);
      is_verified = true;
    }
    return add_segment(frame, 0, *ip, ip->transport_at + tcp_size, is_verified);
  }
  if (const TunnelSocket* tunnel = find_tunnel(policy_, Mac::parse(frame, 0), packet, *ip)) {
    return add_tunnelled(frame, *ip, *tunnel);
  }
  const bool is_udp = policy_.merges_udp && ip->protocol == IpProtocol::kUdp;
  if (is_udp && is_plain_datagram(frame, *ip)) {
    return add_segment(frame, 0, *ip, ip->transport_at + udp::kHeaderSize, is_verified);
  }
  // It may be part of a flow that is open, and what follows must not pass it.
  if (is_udp || ip->is_fragment || ip->protocol == IpProtocol::kTcp) open_count_ = 0;
  start_entry(frame);
}

// An adapter's word on the checksum says nothing of the inner one.
void GroTable::add_tunnelled(MutableBytes frame, const IpHeader& outer,
                             const TunnelSocket& tunnel) {
  const Bytes packet = frame.subspan(EthernetHeader::kSize);
  std::optional<IpHeader> inner;
  if (const size_t at = find_inner_tcp(packet, outer, tunnel, inner)) {
    return add_segment(frame, at, *inner,
                       inner->transport_at + inner->tcp_header_size(packet.subspan(at)), false);
  }
  // It may be part of any tunnelled flow.
  for (size_t position = open_count_; position-- > 0;) {
    if (open_[position]->outer_size != 0) flush_flow(position);
  }
  start_entry(frame);
}

void GroTable::add_segment(MutableBytes frame, size_t outer_size, const IpHeader& ip,
                           size_t header_size, bool is_verified) {
  const Bytes outer_packet = frame.subspan(EthernetHeader::kSize);
  const Bytes packet = outer_packet.subspan(outer_size);
  const Bytes payload = packet.subspan(header_size);
  const bool is_tcp = ip.protocol == IpProtocol::kTcp;
  const bool is_plain = !is_tcp || is_plain_data(packet, ip, header_size);
  const bool pushes = is_tcp && (packet[ip.transport_at + tcp::kFlagsAt] & tcp::kPsh) != 0;

  for (size_t position = open_count_; position-- > 0;) {
    Entry& entry = *open_[position];
    if (entry.ip->protocol != ip.protocol ||
        !same(entry.packet().subspan(entry.ip->transport_at, kPortsSize),
              packet.subspan(ip.transport_at, kPortsSize)) ||
        !same(entry.ip->addresses(entry.packet()), ip.addresses(packet))) {
      continue;
    }
    const bool joins =
        is_plain && outer_size == entry.outer_size && continues(entry, frame, ip, header_size) &&
        (entry.is_verified || entry.ip->transport_checksum_is_valid(entry.packet())) &&
        (is_verified || ip.transport_checksum_is_valid(packet));
    if (!joins || pushes || payload.size() < entry.segment_size) flush_flow(position);
    if (!joins) break;

    const uint8_t piece = add_piece(payload);
    pieces_[std::exchange(entry.last_piece, piece)].next = piece;
    entry.ip->length += static_cast<uint32_t>(payload.size());
    ++entry.segments;
    entry.is_verified = true;
    entry.has_fixed_id = !ip.is_v6 && id_step(entry.packet(), packet) == 0;
    entry.has_fixed_outer_id = outer_size != 0 && id_step(entry.outer_packet(), outer_packet) == 0;
    if (pushes) entry.packet()[ip.transport_at + tcp::kFlagsAt] |= tcp::kPsh;
    return counters_.add(Count::kRxCoalesced);
  }

  Entry& entry = start_entry(frame);
  entry.ip = ip;
  entry.outer_size = static_cast<uint16_t>(outer_size);
  entry.is_verified = is_verified;
  entry.header_size = static_cast<uint16_t>(header_size);
  entry.segment_size = static_cast<uint16_t>(payload.size());
  if (!is_plain || pushes) return;
  if (open_count_ == kMaxOpenFlows) flush_flow(0);
  open_[open_count_++] = &entry;
}

bool GroTable::continues(const Entry& entry, Bytes frame, const IpHeader& ip,
                         size_t header_size) const {
  const Bytes outer_packet = frame.subspan(EthernetHeader::kSize);
  const Bytes packet = outer_packet.subspan(entry.outer_size);
  const size_t payload_size = ip.length - header_size;
  const size_t merged_size = entry.outer_size + entry.ip->length + payload_size;
  return header_size == entry.header_size && payload_size <= entry.segment_size &&
         merged_size <= kLargestMergedPacket &&
         merged_size < (is_ipv6(outer_packet) ? policy_.ipv6_max_size : policy_.ipv4_max_size) &&
         same_between(entry.first, frame, 0, EthernetHeader::kSize) &&
         (entry.outer_size == 0 || tunnel_continues(entry, outer_packet)) &&
         ip_headers_match(entry.packet(), packet, ip.is_v6) &&
         (ip.is_v6 || id_follows(entry.packet(), packet, entry.segments, entry.has_fixed_id)) &&
         (ip.protocol == IpProtocol::kUdp
              ? entry.segments < kMaxDatagrams
              : tcp_headers_match(entry.packet().first(header_size).subspan(ip.transport_at),
                                  packet.first(header_size).subspan(ip.transport_at),
                                  entry.ip->length - header_size));
}

bool GroTable::tunnel_continues(const Entry& entry, Bytes outer_packet) {
  const Bytes first = entry.outer_packet();
  return ip_headers_match(first, outer_packet, is_ipv6(first)) &&
         (is_ipv6(first) ||
          id_follows(first, outer_packet, entry.segments, entry.has_fixed_outer_id)) &&
         tunnel_headers_match(first, outer_packet, entry.outer_size);
}

uint8_t GroTable::add_piece(Bytes bytes) {
  IPOIB_CHECK(piece_count_ < kMaxFrames);
  pieces_[piece_count_] = {bytes, kLast};
  return static_cast<uint8_t>(piece_count_++);
}

GroTable::Entry& GroTable::start_entry(MutableBytes frame) {
  const uint8_t piece = add_piece(frame);
  return entries_[entry_count_++] = {.first = frame, .first_piece = piece, .last_piece = piece};
}

void GroTable::flush_flow(size_t position) {
  for (--open_count_; position < open_count_; ++position) open_[position] = open_[position + 1];
}

bool GroTable::passes_as_it_came(const Entry& entry) const {
  if (entry.segments > 1) return false;
  if (!entry.ip || entry.ip->protocol == IpProtocol::kUdp || entry.outer_size != 0) return true;
  if (policy_.host_verifies_checksums && entry.ip->length <= kLargestJumboPacket) return true;
  return !entry.is_verified && !entry.ip->transport_checksum_is_valid(entry.packet());
}

// A TAP cannot be told "checksum verified". A checksum that is yet to be made is trusted too, and
// is made only if the host forwards the frame.
Offload GroTable::seal(const Entry& entry) const {
  if (passes_as_it_came(entry)) return {};
  const MutableBytes packet = entry.packet();
  const IpHeader& ip = *entry.ip;
  const bool is_udp = ip.protocol == IpProtocol::kUdp;
  if (is_udp) store16(packet, ip.transport_at + udp::kLengthAt, ip.length - ip.transport_at);
  if (entry.segments > 1) set_ip_length(packet, ip.length);
  const uint16_t checksum_at = is_udp ? udp::kChecksumAt : tcp::kChecksumAt;
  store16(packet, ip.transport_at + checksum_at,
          fold(uint64_t{ip.pseudo_header_sum(packet)} + ip.length - ip.transport_at));
  const Offload offload{.needs_checksum = true,
                        .checksum_start = static_cast<uint16_t>(ip.transport_at),
                        .checksum_offset = checksum_at,
                        .segment_size = entry.segments > 1 ? entry.segment_size : uint16_t{0}};
  if (entry.outer_size == 0) return offload;
  return seal_tunnel(entry.outer_packet(), entry.outer_size, entry.outer_size + ip.length, offload);
}

std::span<const HostFrame> GroTable::finish() {
  size_t used = 0;
  for (size_t index = 0; index < entry_count_; ++index) {
    const Entry& entry = entries_[index];
    frames_[index] = {seal(entry), std::span(ordered_pieces_).subspan(used, entry.segments)};
    for (uint8_t piece = entry.first_piece; piece != kLast; piece = pieces_[piece].next) {
      ordered_pieces_[used++] = pieces_[piece].bytes;
    }
  }
  piece_count_ = open_count_ = 0;
  return std::span(frames_).first(std::exchange(entry_count_, 0));
}

}  // namespace ipoib
