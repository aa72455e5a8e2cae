#include "netif/offload/tunnel_gro.h"

#include "datapath/wire/checksum.h"

namespace ipoib {
namespace {

constexpr size_t kDestinationPortAt = 2;
// VXLAN's, and Geneve's without its options.
constexpr size_t kTunnelHeaderSize = 8;
constexpr EtherType kEthernet{0x6558};

// What follows a header, and where.
struct Next {
  EtherType type{};
  size_t at = 0;
};

Next after_vxlan(Bytes header) {
  constexpr uint32_t kHasVni = 0x08000000;
  // Linux's extensions: another header than Ethernet follows, or the inner checksum is unfinished.
  constexpr uint32_t kHasNextProtocol = 0x04000000;
  constexpr uint32_t kRemoteChecksum = 0x00200000;
  if ((load32(header, 0) & (kHasVni | kHasNextProtocol | kRemoteChecksum)) != kHasVni) return {};
  return {kEthernet, kTunnelHeaderSize};
}

Next after_geneve(Bytes header) {
  constexpr uint16_t kVersion = 0xc000;
  constexpr uint16_t kControl = 0x0080;
  if ((load16(header, 0) & (kVersion | kControl)) != 0) return {};
  return {EtherType{load16(header, 2)}, kTunnelHeaderSize + header[0] * size_t{4}};
}

Next after_tunnel_headers(Bytes payload, const TunnelSocket& tunnel) {
  constexpr size_t kTagSize = 4;
  if (payload.size() < kTunnelHeaderSize) return {};
  Next next = tunnel.is_geneve ? after_geneve(payload) : after_vxlan(payload);
  // An Ethernet header and a VLAN tag both end in the next type.
  const auto skip = [&](size_t size) {
    next.at += size;
    next.type = next.at <= payload.size() ? EtherType{load16(payload, next.at - 2)} : EtherType{};
  };
  if (next.type == kEthernet) skip(EthernetHeader::kSize);
  if (next.type == EtherType::kServiceVlan) skip(kTagSize);
  if (next.type == EtherType::kVlan) skip(kTagSize);
  return next.at <= payload.size() ? next : Next{};
}

// Of a packet that find_inner_tcp() has accepted, and that so has no options.
IpHeader plain_outer_header(Bytes packet) {
  const bool is_v6 = packet[0] >> 4U == 6;
  return {.transport_at = static_cast<uint32_t>(is_v6 ? ipv6::kHeaderSize : ipv4::kHeaderSize),
          .protocol = IpProtocol::kUdp,
          .is_v6 = is_v6};
}

}  // namespace

const TunnelSocket* find_tunnel(const GroPolicy& policy, const Mac& mac, Bytes packet,
                                const IpHeader& outer) {
  if (!outer.carries(IpProtocol::kUdp) || outer.transport(packet).size() < udp::kHeaderSize ||
      mac != policy.tunnel_mac) {
    return nullptr;
  }
  const uint16_t port = load16(packet, outer.transport_at + kDestinationPortAt);
  const Bytes addresses = outer.addresses(packet);
  for (const TunnelSocket& tunnel : policy.tunnels) {
    if (tunnel.port == 0) break;
    if (tunnel.port == port && tunnel.address.has_bytes(addresses.last(addresses.size() / 2)))
      return &tunnel;
  }
  return nullptr;
}

size_t find_inner_tcp(Bytes packet, const IpHeader& outer, const TunnelSocket& tunnel,
                      std::optional<IpHeader>& inner) {
  const Bytes datagram = outer.transport(packet);
  if (outer.transport_at != plain_outer_header(packet).transport_at ||
      load16(datagram, udp::kLengthAt) != datagram.size()) {
    return 0;
  }
  const Next next = after_tunnel_headers(datagram.subspan(udp::kHeaderSize), tunnel);
  const size_t outer_size = udp::kHeaderSize + next.at;
  const Bytes inside = datagram.subspan(outer_size);
  IpHeader::parse_into(inner, inside, next.type);
  if (!inner || inner->length != inside.size() || inner->is_source_routed ||
      inner->tcp_header_size(inside) == 0 ||
      (!inner->is_v6 && !sum_is_valid(ipv4_header_sum(inside)))) {
    return 0;
  }
  // TCP with a right checksum sums to the complement of its pseudo-header.
  const uint16_t tcp_sum =
      checksum_from(inner->pseudo_header_sum(inside) + inner->transport(inside).size());
  const bool is_sound =
      load16(datagram, udp::kChecksumAt) == 0 ||
      sum_is_valid(outer.pseudo_header_sum(packet) + datagram.size() +
                   sum_of(datagram.first(outer_size + inner->transport_at)) + tcp_sum);
  return is_sound ? outer.transport_at + outer_size : 0;
}

bool tunnel_headers_match(Bytes first, Bytes next, size_t inner_ip_at) {
  const IpHeader outer = plain_outer_header(first);
  const size_t udp_at = outer.transport_at;
  const auto same_between = [&](size_t from, size_t to) {
    return std::memcmp(&first[from], &next[from], to - from) == 0;
  };
  return same_between(outer.is_v6 ? ipv6::kSourceAt : ipv4::kSourceAt, udp_at + udp::kLengthAt) &&
         (load16(first, udp_at + udp::kChecksumAt) == 0) ==
             (load16(next, udp_at + udp::kChecksumAt) == 0) &&
         same_between(udp_at + udp::kHeaderSize, inner_ip_at);
}

Offload seal_tunnel(MutableBytes packet, size_t inner_ip_at, size_t length, Offload offload) {
  const IpHeader outer = plain_outer_header(packet);
  const MutableBytes udp_header = packet.subspan(outer.transport_at);
  const size_t udp_length = length - outer.transport_at;
  set_ip_length(packet, length);
  store16(udp_header, udp::kLengthAt, udp_length);

  offload.checksum_start = static_cast<uint16_t>(inner_ip_at + offload.checksum_start);
  offload.outer_udp_at = static_cast<uint16_t>(outer.transport_at);
  offload.inner_ip_at = static_cast<uint16_t>(inner_ip_at);
  offload.needs_outer_checksum = load16(udp_header, udp::kChecksumAt) != 0;
  if (offload.needs_outer_checksum) {
    store16(udp_header, udp::kChecksumAt, fold(outer.pseudo_header_sum(packet) + udp_length));
  }
  return offload;
}

}  // namespace ipoib
