#include "netif/offload/tunnel_gso.h"

#include "datapath/wire/checksum.h"
#include "datapath/wire/icmp.h"

namespace ipoib {
namespace {

// Less its length. Under a source route only the checksum field tells the final destination.
uint16_t pseudo_header_sum(Bytes packet, const IpHeader& header, size_t checksum_at) {
  if (!header.is_source_routed) return fold(header.pseudo_header_sum(packet));
  const Bytes message = header.transport(packet);
  return fold(uint64_t{load16(message, checksum_at)} + checksum_from(message.size()));
}

bool outer_headers_suit(Bytes packet, const IpHeader& outer, const Offload& offload) {
  // An odd offset would swap the bytes of the inner sum within the outer one.
  return outer.carries(IpProtocol::kUdp) && offload.outer_udp_at == outer.transport_at &&
         offload.inner_ip_at >= outer.transport_at + udp::kHeaderSize &&
         offload.inner_ip_at < outer.length && offload.inner_ip_at % 2 == 0 &&
         load16(packet, outer.transport_at + udp::kLengthAt) == outer.length - outer.transport_at;
}

// 0 unless the offload is about this packet's TCP or UDP header.
size_t inner_transport_size(Bytes packet, const IpHeader& inner, const Offload& offload) {
  if (inner.length != packet.size() || !offload.needs_checksum ||
      offload.checksum_start != offload.inner_ip_at + inner.transport_at) {
    return 0;
  }
  if (offload.checksum_offset == tcp::kChecksumAt) return inner.tcp_header_size(packet);
  return offload.checksum_offset == udp::kChecksumAt && inner.carries(IpProtocol::kUdp)
             ? udp::kHeaderSize
             : 0;
}

}  // namespace

std::optional<SegmentPlan> plan_tunnel_segments(Bytes packet, const IpHeader& outer,
                                                const Offload& offload) {
  if (offload.segment_size == 0 || !outer_headers_suit(packet, outer, offload)) return std::nullopt;
  const Bytes inside = packet.first(outer.length).subspan(offload.inner_ip_at);
  const auto inner =
      IpHeader::parse(inside, inside[0] >> 4U == 6 ? EtherType::kIpv6 : EtherType::kIpv4);
  const size_t transport_size = inner ? inner_transport_size(inside, *inner, offload) : 0;
  const size_t header_size = offload.checksum_start + transport_size;
  // Linux too refuses to segment what makes only one segment.
  if (transport_size == 0 || header_size + offload.segment_size >= outer.length ||
      header_size > UINT16_MAX) {
    return std::nullopt;
  }
  return SegmentPlan{
      .kind = SegmentPlan::Kind::kTcpSegments,
      .transport_at = offload.checksum_start,
      .header_size = static_cast<uint16_t>(header_size),
      .slice_size = offload.segment_size,
      .pseudo_header_sum = pseudo_header_sum(inside, *inner, offload.checksum_offset),
      .tunnel = {.udp_at = offload.outer_udp_at,
                 .inner_ip_at = offload.inner_ip_at,
                 .pseudo_header_sum = pseudo_header_sum(packet, outer, udp::kChecksumAt),
                 .has_checksum = offload.needs_outer_checksum,
                 .carries_udp = inner->protocol == IpProtocol::kUdp}};
}

// A tunnel gives each segment an ID of its own even under DF, so fragments need no spare one.
std::optional<SegmentPlan> fit_tunnel_segments(Bytes packet, const IpHeader& outer,
                                               const Offload& offload, size_t mtu, bool to_group) {
  auto plan = plan_tunnel_segments(packet, outer, offload);
  if (!plan || size_t{plan->header_size} + plan->slice_size <= mtu) return plan;
  if (outer.is_v6 || mtu <= plan->header_size ||
      ((load16(packet, ipv4::kFragmentAt) & ipv4::kDontFragment) != 0 && !to_group)) {
    return std::nullopt;
  }
  plan->kind = SegmentPlan::Kind::kIpv4Fragments;
  plan->tunnel.mtu = static_cast<uint16_t>(mtu);
  return outer.transport_at + plan->fragment_size() > plan->header_size ? plan : std::nullopt;
}

Packet keep_last_segment(const Packet& packet, size_t mtu, PacketPool& pool) {
  PacketMeta& meta = packet.meta();
  if (!meta.offload.is_tunnel_gso()) return {};
  const MutableBytes bytes = packet.bytes().subspan(kIpoibHeaderSize);
  const auto plan = plan_tunnel_segments(bytes, *meta.ip, meta.offload);
  if (!plan) return {};
  std::array<uint8_t, SegmentPlan::kLargestHeader> header;
  const Bytes slice = build_segment(header, bytes, *plan, plan->segment_count(bytes.size()) - 1);
  const size_t length = plan->header_size + slice.size();
  if (length > mtu) return {};

  Packet start = pool.take(kIpoibHeaderSize + std::min(bytes.size(), kLargestIcmpError));
  if (!start) return {};
  store_bytes(start.bytes(), 0, packet.bytes().first(start.bytes().size()));
  start.meta() = meta;
  start.meta().exceeded_mtu = static_cast<uint16_t>(mtu);

  store_bytes(bytes, 0, Bytes(header).first(plan->header_size));
  store_bytes(bytes, plan->header_size, slice);
  packet.resize(kIpoibHeaderSize + length);
  meta.ip->length = static_cast<uint32_t>(length);
  meta.offload = {};
  return start;
}

}  // namespace ipoib
