#include "netif/host/dpdk/tx_offload.h"

#include "datapath/wire/checksum.h"
#include "netif/offload/gso.h"

namespace ipoib::dpdk {
namespace {

constexpr uint64_t kSegmentFlags = RTE_MBUF_F_RX_LRO | RTE_MBUF_F_TX_TCP_SEG;

bool has(const rte_mbuf& mbuf, uint64_t flags) { return (mbuf.ol_flags & flags) != 0; }

bool leaves_checksum(const rte_mbuf& mbuf) {
  return has(mbuf, kSegmentFlags | RTE_MBUF_F_TX_L4_MASK) ||
         (mbuf.ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_NONE;
}

// A NIC takes a TSO packet's length from the mbuf, so a program may leave the field at zero.
std::optional<IpHeader> parse_ip(const rte_mbuf& mbuf, MutableBytes packet) {
  if (packet.size() < ipv4::kHeaderSize) return std::nullopt;
  const bool is_v6 = packet[0] >> 4U == 6;
  const size_t length_at = is_v6 ? ipv6::kLengthAt : ipv4::kLengthAt;
  const size_t length = packet.size() - (is_v6 ? ipv6::kHeaderSize : 0);
  if (has(mbuf, RTE_MBUF_F_TX_TCP_SEG) && load16(packet, length_at) == 0 && length <= UINT16_MAX)
    store16(packet, length_at, length);
  return IpHeader::parse(packet, is_v6 ? EtherType::kIpv6 : EtherType::kIpv4);
}

// Puts the pseudo-header's sum in a TCP or UDP checksum, since DPDK promises nothing about the
// field. Under a source route, only the sender knows that sum.
Offload open_checksum(MutableBytes packet, const IpHeader& ip) {
  const bool is_tcp = ip.carries(IpProtocol::kTcp);
  const uint16_t checksum_at = is_tcp ? tcp::kChecksumAt : udp::kChecksumAt;
  const size_t size = ip.transport(packet).size();
  if (!(is_tcp || ip.carries(IpProtocol::kUdp)) || size < checksum_at + sizeof(uint16_t)) return {};
  if (!ip.is_source_routed)
    store16(packet, ip.transport_at + checksum_at, fold(ip.pseudo_header_sum(packet) + size));
  return {.needs_checksum = true,
          .checksum_start = static_cast<uint16_t>(ip.transport_at),
          .checksum_offset = checksum_at};
}

// For the packet that the flags without OUTER are about.
Offload take_own_offload(const rte_mbuf& mbuf, MutableBytes packet, const IpHeader& ip) {
  if (has(mbuf, RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_TCP_SEG)) set_ip_length(packet, ip.length);
  if (!leaves_checksum(mbuf)) return {};
  Offload offload = open_checksum(packet, ip);
  if (offload.checksum_offset == tcp::kChecksumAt && has(mbuf, kSegmentFlags))
    offload.segment_size = static_cast<uint16_t>(mbuf.tso_segsz);
  return offload;
}

// Where the inner IP header starts, counted from the outer one, or 0. With no tunnel flag, a
// program may still count a tunnel's headers in l2_len.
size_t inner_offset(const rte_mbuf& mbuf, Bytes packet, const IpHeader& outer) {
  const size_t outer_size = has(mbuf, kTunnelFlags) ? mbuf.outer_l2_len + mbuf.outer_l3_len : 0;
  const size_t end = outer_size + mbuf.l2_len;
  if (end < EthernetHeader::kSize + outer.transport_at || outer.carries(IpProtocol::kTcp)) return 0;
  return end - EthernetHeader::kSize < packet.size() ? end - EthernetHeader::kSize : 0;
}

std::optional<Drop> take_tunnel_offload(const rte_mbuf& mbuf, MutableBytes packet,
                                        const IpHeader& outer, size_t inner_at,
                                        const IpHeader& inner, Offload& offload) {
  const MutableBytes inside = packet.subspan(inner_at, inner.length);
  const bool is_udp =
      outer.carries(IpProtocol::kUdp) && inner_at >= outer.transport_at + udp::kHeaderSize;
  if (has(mbuf, RTE_MBUF_F_TX_OUTER_IP_CKSUM)) set_ip_length(packet, outer.length);
  // One that the program has made would not fit what we change inside.
  const bool has_outer_checksum =
      is_udp && (has(mbuf, RTE_MBUF_F_TX_OUTER_UDP_CKSUM) ||
                 load16(packet, outer.transport_at + udp::kChecksumAt) != 0);

  Offload own = take_own_offload(mbuf, inside, inner);
  const size_t headers = inner.transport_at + inner.tcp_header_size(inside);
  if (own.segment_size == 0 || headers + own.segment_size >= inner.length) {
    complete_checksum(inside, own);
    if (has_outer_checksum) offload = open_checksum(packet, outer);
    return std::nullopt;
  }
  if (!is_udp) return Drop::kTxOffload;
  store16(packet, outer.transport_at + udp::kLengthAt, outer.length - outer.transport_at);
  offload = own;
  offload.checksum_start += static_cast<uint16_t>(inner_at);
  offload.outer_udp_at = static_cast<uint16_t>(outer.transport_at);
  offload.inner_ip_at = static_cast<uint16_t>(inner_at);
  offload.needs_outer_checksum = has_outer_checksum;
  return std::nullopt;
}

}  // namespace

bool is_refused(const rte_mbuf& mbuf) {
  const uint64_t tunnel = mbuf.ol_flags & RTE_MBUF_F_TX_TUNNEL_MASK;
  const bool has_no_udp = tunnel == RTE_MBUF_F_TX_TUNNEL_GRE ||
                          tunnel == RTE_MBUF_F_TX_TUNNEL_IPIP || tunnel == RTE_MBUF_F_TX_TUNNEL_IP;
  // GTP's own header has a length, which each segment would need anew.
  return has(mbuf, kRefusedFlags) ||
         (mbuf.ol_flags & RTE_MBUF_F_TX_L4_MASK) == RTE_MBUF_F_TX_SCTP_CKSUM ||
         (has(mbuf, RTE_MBUF_F_TX_TCP_SEG) && (has_no_udp || tunnel == RTE_MBUF_F_TX_TUNNEL_GTP));
}

// Where the headers say something, the lengths in the mbuf are not relied on. The link drops a
// frame that is not sound.
std::optional<Drop> take_offload(const rte_mbuf& mbuf, const Packet& frame) {
  if (is_refused(mbuf)) return Drop::kTxOffload;
  const auto ethernet = EthernetHeader::parse(frame.bytes());
  if (!ethernet || (ethernet->type != EtherType::kIpv4 && ethernet->type != EtherType::kIpv6))
    return std::nullopt;
  MutableBytes packet = frame.bytes().subspan(EthernetHeader::kSize);
  const auto ip = parse_ip(mbuf, packet);
  if (!ip) return std::nullopt;
  packet = packet.first(ip->length);

  Offload& offload = frame.meta().offload;
  const size_t inner_at = inner_offset(mbuf, packet, *ip);
  const auto inner = inner_at != 0 ? parse_ip(mbuf, packet.subspan(inner_at)) : std::nullopt;
  if (inner) return take_tunnel_offload(mbuf, packet, *ip, inner_at, *inner, offload);
  if (!has(mbuf, kTunnelFlags)) {
    offload = take_own_offload(mbuf, packet, *ip);
    return std::nullopt;
  }

  // A tunnel may carry other things than IP, such as ARP.
  if (leaves_checksum(mbuf) || has(mbuf, RTE_MBUF_F_TX_IP_CKSUM)) return Drop::kTxMalformed;
  if (has(mbuf, RTE_MBUF_F_TX_OUTER_IP_CKSUM)) set_ip_length(packet, ip->length);
  if (has(mbuf, RTE_MBUF_F_TX_OUTER_UDP_CKSUM)) offload = open_checksum(packet, *ip);
  return std::nullopt;
}

}  // namespace ipoib::dpdk
