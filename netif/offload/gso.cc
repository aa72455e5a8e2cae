#include "netif/offload/gso.h"

#include "datapath/wire/checksum.h"
#include "netif/offload/tunnel_gso.h"
#include "netif/offload/udp_gso.h"

namespace ipoib {
namespace {

// A signature covers one segment, and SYN and RST belong to one.
bool may_be_segmented(Bytes tcp_header) {
  constexpr uint8_t kMd5Signature = 19;
  constexpr uint8_t kAuthentication = 29;
  bool is_signed = false;
  for_each_option(tcp_header.subspan(tcp::kHeaderSize), [&](Bytes option) {
    is_signed |= option[0] == kMd5Signature || option[0] == kAuthentication;
  });
  return !is_signed && (tcp_header[tcp::kFlagsAt] & (tcp::kSyn | tcp::kRst)) == 0;
}

uint16_t pseudo_header_sum(Bytes packet, const IpHeader& header, const Offload& offload) {
  if (offload.needs_checksum && !header.is_source_routed) {
    return fold(header.pseudo_header_sum(packet));
  }
  // Working back from a complete checksum carries any error in it into every segment, so a
  // damaged packet never comes out looking sound.
  const Bytes segment = header.transport(packet);
  const uint16_t with_length =
      offload.needs_checksum ? load16(segment, tcp::kChecksumAt) : checksum_from(sum_of(segment));
  return fold(uint64_t{with_length} + checksum_from(segment.size()));
}

std::optional<SegmentPlan> plan_segments(Bytes packet, const IpHeader& header,
                                         const Offload& offload, size_t mtu) {
  const size_t tcp_size = header.tcp_header_size(packet);
  const size_t header_size = header.transport_at + tcp_size;
  if (tcp_size == 0 || header_size >= mtu || header_size > SegmentPlan::kLargestHeader ||
      !may_be_segmented(header.transport(packet).first(tcp_size))) {
    return std::nullopt;
  }
  size_t slice_size = mtu - header_size;
  if (offload.segment_size != 0) slice_size = std::min<size_t>(slice_size, offload.segment_size);
  if (header.length - header_size <= slice_size) return SegmentPlan{};
  return SegmentPlan{.kind = SegmentPlan::Kind::kTcpSegments,
                     .transport_at = static_cast<uint16_t>(header.transport_at),
                     .header_size = static_cast<uint16_t>(header_size),
                     .slice_size = static_cast<uint16_t>(slice_size),
                     .pseudo_header_sum = pseudo_header_sum(packet, header, offload)};
}

std::optional<SegmentPlan> plan_fragments(Bytes packet, const IpHeader& header, size_t mtu,
                                          bool to_group, uint16_t spare_id) {
  constexpr size_t kUnit = 8;
  const unsigned field = load16(packet, ipv4::kFragmentAt);
  const bool has_df = (field & ipv4::kDontFragment) != 0;
  if ((has_df && !to_group) || mtu < header.transport_at + kUnit ||
      (field & ipv4::kOffsetMask) * kUnit + header.length > 0xffff) {
    return std::nullopt;
  }
  return SegmentPlan{
      .kind = SegmentPlan::Kind::kIpv4Fragments,
      .transport_at = static_cast<uint16_t>(header.transport_at),
      .header_size = static_cast<uint16_t>(header.transport_at),
      .slice_size = static_cast<uint16_t>((mtu - header.transport_at) / kUnit * kUnit),
      .fragment_id = has_df && !header.is_fragment ? spare_id : load16(packet, ipv4::kIdAt)};
}

}  // namespace

bool offload_suits(const Offload& offload, Bytes packet, const IpHeader& header) {
  if (offload.segment_size == 0 && !offload.needs_checksum) return true;
  if (offload.is_tunnel_gso()) {
    return !UdpGso::is_gso(offload) && plan_tunnel_segments(packet, header, offload);
  }
  const bool is_tcp = header.tcp_header_size(packet) != 0;
  if (offload.segment_size != 0 && !is_tcp) return false;
  if (!offload.needs_checksum) return true;
  if (is_tcp) {
    return offload.checksum_start == header.transport_at &&
           offload.checksum_offset == tcp::kChecksumAt;
  }
  return offload.checksum_start >= header.transport_at &&
         size_t{offload.checksum_start} + offload.checksum_offset + 2 <= header.length;
}

std::optional<SegmentPlan> plan_segments(Bytes packet, const IpHeader& header,
                                         const Offload& offload, size_t mtu, bool to_group,
                                         uint16_t spare_id) {
  if (goes_whole(header, offload, mtu)) return SegmentPlan{};
  if (offload.is_tunnel_gso()) return fit_tunnel_segments(packet, header, offload, mtu, to_group);
  if (const auto segments = plan_segments(packet, header, offload, mtu)) return segments;
  if (header.length <= mtu) return SegmentPlan{};
  if (header.is_v6) return std::nullopt;
  return plan_fragments(packet, header, mtu, to_group, spare_id);
}

// Verbs promises no more than plain TCP and UDP over IPv4. A tunnel's inner checksum is ours.
bool adapter_can_checksum(const IpHeader& header, const Offload& offload, const SegmentPlan& plan) {
  return offload.needs_checksum && !header.is_v6 && !header.is_fragment &&
         plan.kind != SegmentPlan::Kind::kIpv4Fragments &&
         header.transport_at == ipv4::kHeaderSize &&
         offload.checksum_start == header.transport_at &&
         ((header.protocol == IpProtocol::kTcp && offload.checksum_offset == tcp::kChecksumAt) ||
          (header.protocol == IpProtocol::kUdp && offload.checksum_offset == udp::kChecksumAt));
}

void complete_checksum(MutableBytes packet, Offload& offload) {
  if (offload.is_tunnel_gso() || !std::exchange(offload.needs_checksum, false)) return;
  const MutableBytes covered = packet.subspan(offload.checksum_start);
  const uint16_t checksum = checksum_from(sum_of(covered));
  // To UDP, zero means "no checksum".
  store16(covered, offload.checksum_offset, checksum != 0 ? checksum : 0xffff);
}

}  // namespace ipoib
