#include "datapath/wire/segmentation.h"

#include "datapath/wire/checksum.h"

namespace ipoib {
namespace {

struct Segment {
  Bytes slice;
  size_t index;
  size_t offset;
  bool is_last;
};

Segment segment_of(Bytes packet, const SegmentPlan& plan, size_t index) {
  const size_t offset = index * plan.slice_size;
  const Bytes rest = packet.subspan(plan.header_size + offset);
  return {.slice = rest.first(std::min<size_t>(rest.size(), plan.slice_size)),
          .index = index,
          .offset = offset,
          .is_last = rest.size() <= plan.slice_size};
}

void advance_id(MutableBytes ip_header, const Segment& segment) {
  if (ip_header[0] >> 4U == 4)
    store16(ip_header, ipv4::kIdAt, load16(ip_header, ipv4::kIdAt) + segment.index);
}

[[gnu::always_inline]] inline void patch_tcp(MutableBytes header, const SegmentPlan& plan,
                                             const Segment& segment) {
  const MutableBytes tcp_header = header.subspan(plan.transport_at);
  store32(tcp_header, tcp::kSequenceAt, load32(tcp_header, tcp::kSequenceAt) + segment.offset);
  unsigned flags = tcp_header[tcp::kFlagsAt];
  if (segment.index > 0) flags &= ~unsigned{tcp::kCwr};
  if (!segment.is_last) flags &= ~unsigned{tcp::kFin | tcp::kPsh};
  if ((flags & tcp::kUrg) != 0) {
    // The urgent pointer counts from each segment's own sequence number.
    const size_t urgent = load16(tcp_header, tcp::kUrgentAt);
    if (urgent <= segment.offset) flags &= ~unsigned{tcp::kUrg};
    store16(tcp_header, tcp::kUrgentAt, urgent - std::min(urgent, segment.offset));
  }
  store8(tcp_header, tcp::kFlagsAt, flags);

  const uint64_t pseudo_header_sum =
      plan.pseudo_header_sum + tcp_header.size() + segment.slice.size();
  if (plan.leaves_checksum) return store16(tcp_header, tcp::kChecksumAt, fold(pseudo_header_sum));
  store16(tcp_header, tcp::kChecksumAt, 0);
  store16(tcp_header, tcp::kChecksumAt,
          checksum_from(pseudo_header_sum + sum_of(tcp_header) + sum_of(segment.slice)));
}

void patch_fragment(MutableBytes header, uint16_t id, const Segment& segment) {
  const unsigned original = load16(header, ipv4::kFragmentAt);
  const unsigned more = segment.is_last ? original & ipv4::kMoreFragments : ipv4::kMoreFragments;
  store16(header, ipv4::kIdAt, id);
  store16(header, ipv4::kFragmentAt, more | ((original & ipv4::kOffsetMask) + segment.offset / 8));
  if (segment.index == 0) return;

  // RFC 791: later fragments carry only the options whose "copied" bit is set.
  for_each_option(header.subspan(ipv4::kHeaderSize), [](MutableBytes option) {
    constexpr uint8_t kCopied = 0x80;
    constexpr uint8_t kNoOperation = 1;
    if ((option[0] & kCopied) == 0) std::ranges::fill(option, kNoOperation);
  });
}

// `sum` is of all that the checksum covers, but for the UDP header.
void seal_udp(MutableBytes udp_header, uint64_t sum) {
  store16(udp_header, udp::kChecksumAt, 0);
  const uint16_t checksum = checksum_from(sum + sum_of(udp_header.first(udp::kHeaderSize)));
  // Zero means "no checksum".
  store16(udp_header, udp::kChecksumAt, checksum != 0 ? checksum : 0xffff);
}

void patch_tunnelled(MutableBytes header, const SegmentPlan& plan, const Segment& segment) {
  const SegmentPlan::Tunnel& tunnel = plan.tunnel;
  const size_t length = header.size() + segment.slice.size();
  const uint64_t inner_pseudo_header_sum = plan.pseudo_header_sum + length - plan.transport_at;
  if (tunnel.carries_udp) {
    store16(header, plan.transport_at + udp::kLengthAt, length - plan.transport_at);
    seal_udp(header.subspan(plan.transport_at), inner_pseudo_header_sum + sum_of(segment.slice));
  } else {
    patch_tcp(header, plan, segment);
  }
  advance_id(header.subspan(tunnel.inner_ip_at), segment);
  set_ip_length(header.subspan(tunnel.inner_ip_at), length - tunnel.inner_ip_at);

  advance_id(header, segment);
  store16(header, tunnel.udp_at + udp::kLengthAt, length - tunnel.udp_at);
  if (!tunnel.has_checksum) return;
  // A message with a right checksum sums to the complement of its pseudo-header, so the payload
  // need not be read again.
  const Bytes between = header.first(plan.transport_at).subspan(tunnel.udp_at + udp::kHeaderSize);
  seal_udp(header.subspan(tunnel.udp_at), tunnel.pseudo_header_sum + length - tunnel.udp_at +
                                              sum_of(between) +
                                              checksum_from(inner_pseudo_header_sum));
}

Bytes build_fragment_of_segment(MutableBytes header, Bytes packet, const SegmentPlan& plan,
                                size_t index) {
  const size_t per_segment = plan.fragment_count(plan.slice_size);
  const Segment segment = segment_of(packet, plan, index / per_segment);
  const size_t number = index % per_segment;
  const size_t count = plan.fragment_count(segment.slice.size());
  number == 0 ? patch_tunnelled(header, plan, segment) : advance_id(header, segment);

  Bytes slice = segment.slice;
  if (count > 1) {
    // The first fragment has all the headers.
    const size_t inner_headers_size = plan.header_size - plan.tunnel.udp_at;
    const size_t offset = number * plan.fragment_size();
    const size_t end = std::min(offset + plan.fragment_size() - inner_headers_size, slice.size());
    slice = slice.first(end).subspan(number == 0 ? 0 : offset - inner_headers_size);
    patch_fragment(header.first(plan.tunnel.udp_at), load16(header, ipv4::kIdAt),
                   {slice, number, offset, number + 1 == count});
  }
  set_ip_length(header, plan.header_size_of(index) + slice.size());
  return slice;
}

}  // namespace

size_t SegmentPlan::fragment_count(size_t payload_size) const {
  const auto in_segment = [this](size_t slice) -> size_t {
    if (header_size + slice <= tunnel.mtu) return slice > 0 ? 1 : 0;
    return (header_size + slice - tunnel.udp_at + fragment_size() - 1) / fragment_size();
  };
  return payload_size / slice_size * in_segment(slice_size) + in_segment(payload_size % slice_size);
}

Bytes build_segment(MutableBytes header, Bytes packet, const SegmentPlan& plan, size_t index) {
  header = header.first(plan.header_size);
  store_bytes(header, 0, packet.first(plan.header_size));
  if (plan.fragments_segments()) return build_fragment_of_segment(header, packet, plan, index);

  const Segment segment = segment_of(packet, plan, index);
  if (plan.tunnel.udp_at != 0) {
    patch_tunnelled(header, plan, segment);
  } else if (plan.kind == SegmentPlan::Kind::kTcpSegments) {
    advance_id(header, segment);
    patch_tcp(header, plan, segment);
  } else {
    patch_fragment(header, plan.fragment_id, segment);
  }
  set_ip_length(header, header.size() + segment.slice.size());
  return segment.slice;
}

}  // namespace ipoib
