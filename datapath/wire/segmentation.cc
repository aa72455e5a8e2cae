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

void patch_segment(MutableBytes header, const SegmentPlan& plan, const Segment& segment) {
  if (header[0] >> 4U == 4)
    store16(header, ipv4::kIdAt, load16(header, ipv4::kIdAt) + segment.index);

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

void patch_fragment(MutableBytes header, const SegmentPlan& plan, const Segment& segment) {
  const unsigned original = load16(header, ipv4::kFragmentAt);
  const unsigned more = segment.is_last ? original & ipv4::kMoreFragments : ipv4::kMoreFragments;
  store16(header, ipv4::kIdAt, plan.fragment_id);
  store16(header, ipv4::kFragmentAt, more | ((original & ipv4::kOffsetMask) + segment.offset / 8));
  if (segment.index == 0) return;

  // RFC 791: later fragments carry only the options whose "copied" bit is set.
  for_each_option(header.subspan(ipv4::kHeaderSize), [](MutableBytes option) {
    constexpr uint8_t kCopied = 0x80;
    constexpr uint8_t kNoOperation = 1;
    if ((option[0] & kCopied) == 0) std::ranges::fill(option, kNoOperation);
  });
}

}  // namespace

Bytes build_segment(MutableBytes header, Bytes packet, const SegmentPlan& plan, size_t index) {
  const size_t offset = index * plan.slice_size;
  const Bytes rest = packet.subspan(plan.header_size + offset);
  const Segment segment{.slice = rest.first(std::min<size_t>(rest.size(), plan.slice_size)),
                        .index = index,
                        .offset = offset,
                        .is_last = rest.size() <= plan.slice_size};

  header = header.first(plan.header_size);
  store_bytes(header, 0, packet.first(plan.header_size));
  if (plan.kind == SegmentPlan::Kind::kTcpSegments) {
    patch_segment(header, plan, segment);
  } else {
    patch_fragment(header, plan, segment);
  }
  set_ip_length(header, header.size() + segment.slice.size());
  return segment.slice;
}

}  // namespace ipoib
