#include "datapath/wire/ip.h"

#include "datapath/wire/checksum.h"

namespace ipoib {
namespace {

constexpr size_t kLargestIpv4Payload = 0xffff - ipv4::kHeaderSize;

uint32_t ipv4_header_size(Bytes packet) { return (packet[0] & 0xfU) * 4; }

bool parse_v4(Bytes packet, IpHeader& header) {
  if (packet.size() < ipv4::kHeaderSize || packet[0] >> 4U != 4) return false;
  constexpr unsigned kFragmentBits = ipv4::kMoreFragments | ipv4::kOffsetMask;
  header.length = load16(packet, ipv4::kLengthAt);
  header.transport_at = ipv4_header_size(packet);
  header.protocol = IpProtocol{packet[ipv4::kProtocolAt]};
  header.is_fragment = (load16(packet, ipv4::kFragmentAt) & kFragmentBits) != 0;
  if (header.transport_at < ipv4::kHeaderSize || header.transport_at > header.length ||
      header.length > packet.size()) {
    return false;
  }
  if (header.transport_at == ipv4::kHeaderSize && !header.is_fragment) return true;

  const size_t data_before = (load16(packet, ipv4::kFragmentAt) & ipv4::kOffsetMask) * size_t{8};
  if (data_before + header.length - header.transport_at > kLargestIpv4Payload) return false;
  for_each_option(packet.first(header.transport_at).subspan(ipv4::kHeaderSize), [&](Bytes option) {
    constexpr uint8_t kLooseRoute = 131;
    constexpr uint8_t kStrictRoute = 137;
    header.is_source_routed |= option[0] == kLooseRoute || option[0] == kStrictRoute;
  });
  return true;
}

bool is_extension(IpProtocol protocol) {
  return protocol == IpProtocol::kHopByHop || protocol == IpProtocol::kRouting ||
         protocol == IpProtocol::kDestinationOptions;
}

bool parse_v6(Bytes packet, IpHeader& header) {
  if (packet.size() < ipv6::kHeaderSize || packet[0] >> 4U != 6) return false;
  header.length = uint32_t{ipv6::kHeaderSize} + load16(packet, ipv6::kLengthAt);
  header.transport_at = ipv6::kHeaderSize;
  header.protocol = IpProtocol{packet[ipv6::kNextHeaderAt]};
  header.is_v6 = true;
  if (header.length > packet.size()) return false;
  while (is_extension(header.protocol)) {
    if (header.transport_at + 8 > header.length) return false;
    header.is_source_routed |= header.protocol == IpProtocol::kRouting;
    header.protocol = IpProtocol{packet[header.transport_at]};
    header.transport_at += (packet[header.transport_at + 1] + 1U) * 8;
  }
  if (header.transport_at > header.length) return false;
  header.is_fragment = header.protocol == IpProtocol::kFragment;
  return true;
}

}  // namespace

std::optional<IpHeader> IpHeader::parse(Bytes packet, EtherType type) {
  std::optional<IpHeader> header;
  parse_into(header, packet, type);
  return header;
}

void IpHeader::parse_into(std::optional<IpHeader>& header, Bytes packet, EtherType type) {
  header.emplace();
  const bool is_sound = type == EtherType::kIpv4
                            ? parse_v4(packet, *header)
                            : type == EtherType::kIpv6 && parse_v6(packet, *header);
  if (!is_sound) header.reset();
}

IpAddress IpHeader::source(Bytes packet) const {
  return is_v6 ? IpAddress::v6(load_array<16>(packet, ipv6::kSourceAt))
               : IpAddress::v4(load_array<4>(packet, ipv4::kSourceAt));
}

IpAddress IpHeader::destination(Bytes packet) const {
  return is_v6 ? IpAddress::v6(load_array<16>(packet, ipv6::kDestinationAt))
               : IpAddress::v4(load_array<4>(packet, ipv4::kDestinationAt));
}

uint32_t IpHeader::pseudo_header_sum(Bytes packet) const {
  // Each has a constant size.
  const uint16_t sum = is_v6 ? sum_of(packet.subspan(ipv6::kSourceAt, 32))
                             : sum_of(packet.subspan(ipv4::kSourceAt, 8));
  return uint32_t{sum} + raw(protocol);
}

bool IpHeader::transport_checksum_is_valid(Bytes packet) const {
  const Bytes message = transport(packet);
  return sum_is_valid(pseudo_header_sum(packet) + message.size() + sum_of(message));
}

size_t IpHeader::tcp_header_size(Bytes packet) const {
  const Bytes segment = transport(packet);
  if (!carries(IpProtocol::kTcp) || segment.size() < tcp::kHeaderSize) return 0;
  const size_t size = (segment[tcp::kOffsetAt] >> 4U) * size_t{4};
  return size >= tcp::kHeaderSize && size <= segment.size() ? size : 0;
}

uint16_t ipv4_header_sum(Bytes packet) {
  const size_t size = ipv4_header_size(packet);
  return size == ipv4::kHeaderSize ? sum_of(packet.first(ipv4::kHeaderSize))
                                   : sum_of(packet.first(size));
}

void set_ip_length(MutableBytes header, size_t packet_length) {
  if (header[0] >> 4U == 6) {
    store16(header, ipv6::kLengthAt, packet_length - ipv6::kHeaderSize);
    return;
  }
  store16(header, ipv4::kLengthAt, packet_length);
  store16(header, ipv4::kChecksumAt, 0);
  store16(header, ipv4::kChecksumAt, checksum_from(ipv4_header_sum(header)));
}

size_t write_ip_header(MutableBytes packet, const IpAddress& source, const IpAddress& destination,
                       IpProtocol protocol, size_t payload_size) {
  constexpr uint8_t kHopLimit = 255;  // Neighbour discovery accepts no other.
  const size_t size = source.is_v6() ? ipv6::kHeaderSize : ipv4::kHeaderSize;
  std::ranges::fill(packet.first(size), 0);
  if (source.is_v6()) {
    packet[0] = 0x60;
    packet[ipv6::kNextHeaderAt] = raw(protocol);
    packet[ipv6::kHopLimitAt] = kHopLimit;
    store_bytes(packet, ipv6::kSourceAt, source.bytes());
    store_bytes(packet, ipv6::kDestinationAt, destination.bytes());
  } else {
    packet[0] = 0x45;
    packet[ipv4::kTtlAt] = kHopLimit;
    packet[ipv4::kProtocolAt] = raw(protocol);
    store_bytes(packet, ipv4::kSourceAt, source.bytes());
    store_bytes(packet, ipv4::kDestinationAt, destination.bytes());
  }
  set_ip_length(packet, size + payload_size);
  return size;
}

}  // namespace ipoib
