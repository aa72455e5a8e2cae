#include "netif/offload/virtio_header.h"

namespace ipoib {
namespace {

// <linux/virtio_net.h> is not valid C++.
constexpr uint8_t kNeedsChecksum = 1;
constexpr uint8_t kNeedsOuterChecksum = 8;
constexpr uint8_t kGsoNone = 0;
constexpr uint8_t kGsoTcpv4 = 1;
constexpr uint8_t kGsoTcpv6 = 4;
constexpr uint8_t kGsoUdp = 5;
constexpr uint8_t kGsoInIpv4Tunnel = 0x20;
constexpr uint8_t kGsoInIpv6Tunnel = 0x40;
constexpr uint8_t kGsoEcn = 0x80;

// The kernel keeps this much of a frame in one piece, and the rest in pages.
constexpr size_t kLinearSize = 128;

}  // namespace

VirtioHeader VirtioHeader::describing(const HostFrame& frame) {
  const Bytes first = frame.pieces.front();
  VirtioHeader header{.header_size = static_cast<uint16_t>(std::min(first.size(), kLinearSize))};
  if (frame.offload.needs_checksum) {
    header.flags = kNeedsChecksum;
    header.checksum_start =
        static_cast<uint16_t>(EthernetHeader::kSize + frame.offload.checksum_start);
    header.checksum_offset = frame.offload.checksum_offset;
  }
  const auto is_ipv6_at = [first](size_t at) {
    return first[EthernetHeader::kSize + at] >> 4U == 6;
  };
  if (frame.offload.segment_size != 0) {
    header.gso_type = is_ipv6_at(frame.offload.inner_ip_at) ? kGsoTcpv6 : kGsoTcpv4;
    if (header.checksum_offset == udp::kChecksumAt) header.gso_type = kGsoUdp;
    header.gso_size = frame.offload.segment_size;
  }
  if (frame.offload.is_tunnel_gso()) {
    header.gso_type |= is_ipv6_at(0) ? kGsoInIpv6Tunnel : kGsoInIpv4Tunnel;
    if (frame.offload.needs_outer_checksum) header.flags |= kNeedsOuterChecksum;
    header.outer_udp_at = static_cast<uint16_t>(EthernetHeader::kSize + frame.offload.outer_udp_at);
    header.inner_ip_at = static_cast<uint16_t>(EthernetHeader::kSize + frame.offload.inner_ip_at);
  }
  return header;
}

std::optional<Offload> VirtioHeader::offload() const {
  Offload offload;
  if ((flags & kNeedsChecksum) != 0) {
    if (checksum_start < EthernetHeader::kSize) return std::nullopt;
    offload.needs_checksum = true;
    offload.checksum_start = static_cast<uint16_t>(checksum_start - EthernetHeader::kSize);
    offload.checksum_offset = checksum_offset;
  }
  if (gso_type == kGsoNone) return offload;
  constexpr unsigned kTunnelBits = kGsoInIpv4Tunnel | kGsoInIpv6Tunnel;
  if (const unsigned tunnel = gso_type & kTunnelBits; tunnel != 0) {
    if (tunnel == kTunnelBits || !offload.needs_checksum || outer_udp_at < EthernetHeader::kSize ||
        inner_ip_at <= outer_udp_at) {
      return std::nullopt;
    }
    offload.outer_udp_at = static_cast<uint16_t>(outer_udp_at - EthernetHeader::kSize);
    offload.inner_ip_at = static_cast<uint16_t>(inner_ip_at - EthernetHeader::kSize);
    offload.needs_outer_checksum = (flags & kNeedsOuterChecksum) != 0;
  }
  const unsigned type = gso_type & ~(kGsoEcn | kTunnelBits);
  const bool is_offered = offload.checksum_offset == udp::kChecksumAt
                              ? type == kGsoUdp
                              : type == kGsoTcpv4 || type == kGsoTcpv6;
  if (!is_offered || gso_size == 0) return std::nullopt;
  offload.segment_size = gso_size;
  return offload;
}

}  // namespace ipoib
