// IPv4 (RFC 791), IPv6 (RFC 8200), TCP (RFC 9293) and UDP headers, as far as a link needs them.
#pragma once

#include "datapath/wire/ipoib.h"

namespace ipoib {

enum class IpProtocol : uint8_t {
  kHopByHop = 0,
  kIcmp = 1,
  kIgmp = 2,
  kTcp = 6,
  kUdp = 17,
  kRouting = 43,
  kFragment = 44,
  kIcmpv6 = 58,
  kDestinationOptions = 60,
};

namespace ipv4 {
inline constexpr size_t kHeaderSize = 20;
inline constexpr size_t kLengthAt = 2;
inline constexpr size_t kIdAt = 4;
inline constexpr size_t kFragmentAt = 6;
inline constexpr size_t kTtlAt = 8;
inline constexpr size_t kProtocolAt = 9;
inline constexpr size_t kChecksumAt = 10;
inline constexpr size_t kSourceAt = 12;
inline constexpr size_t kDestinationAt = 16;
inline constexpr uint16_t kDontFragment = 0x4000;
inline constexpr uint16_t kMoreFragments = 0x2000;
inline constexpr uint16_t kOffsetMask = 0x1fff;
}  // namespace ipv4

namespace ipv6 {
inline constexpr size_t kHeaderSize = 40;
inline constexpr size_t kLengthAt = 4;
inline constexpr size_t kNextHeaderAt = 6;
inline constexpr size_t kHopLimitAt = 7;
inline constexpr size_t kSourceAt = 8;
inline constexpr size_t kDestinationAt = 24;
}  // namespace ipv6

namespace tcp {
inline constexpr size_t kHeaderSize = 20;
inline constexpr size_t kSequenceAt = 4;
inline constexpr size_t kAcknowledgementAt = 8;
inline constexpr size_t kOffsetAt = 12;
inline constexpr size_t kFlagsAt = 13;
inline constexpr size_t kWindowAt = 14;
inline constexpr size_t kChecksumAt = 16;
inline constexpr size_t kUrgentAt = 18;
inline constexpr uint8_t kFin = 0x01;
inline constexpr uint8_t kSyn = 0x02;
inline constexpr uint8_t kRst = 0x04;
inline constexpr uint8_t kPsh = 0x08;
inline constexpr uint8_t kAck = 0x10;
inline constexpr uint8_t kUrg = 0x20;
inline constexpr uint8_t kEce = 0x40;
inline constexpr uint8_t kCwr = 0x80;
}  // namespace tcp

namespace udp {
inline constexpr size_t kHeaderSize = 8;
inline constexpr size_t kLengthAt = 4;
inline constexpr size_t kChecksumAt = 6;
}  // namespace udp

// What parse() found out about a packet. The methods take that same packet.
struct IpHeader {
  // Of the whole packet, without any padding after it.
  uint32_t length = 0;
  uint32_t transport_at = 0;
  // What follows the IPv6 extension headers; kFragment for an IPv6 fragment.
  IpProtocol protocol{};
  bool is_v6 = false;
  bool is_fragment = false;
  // The pseudo-header then holds an address other than the header's destination.
  bool is_source_routed = false;

  // Nothing unless the version matches `type` and every length lies within the packet.
  static std::optional<IpHeader> parse(Bytes packet, EtherType type);
  // The same, in place, since a copy of fields that were just written stalls the processor.
  static void parse_into(std::optional<IpHeader>& header, Bytes packet, EtherType type);

  EtherType ether_type() const { return is_v6 ? EtherType::kIpv6 : EtherType::kIpv4; }
  bool carries(IpProtocol wanted) const { return protocol == wanted && !is_fragment; }
  Bytes transport(Bytes packet) const { return packet.first(length).subspan(transport_at); }

  // Source, then destination.
  Bytes addresses(Bytes packet) const {
    return is_v6 ? packet.subspan(ipv6::kSourceAt, 32) : packet.subspan(ipv4::kSourceAt, 8);
  }
  Bytes source_bytes(Bytes packet) const { return addresses(packet).first(is_v6 ? 16 : 4); }
  Bytes destination_bytes(Bytes packet) const { return addresses(packet).last(is_v6 ? 16 : 4); }
  IpAddress source(Bytes packet) const;
  IpAddress destination(Bytes packet) const;

  // The pseudo-header's sum, less its length field.
  uint32_t pseudo_header_sum(Bytes packet) const;
  bool transport_checksum_is_valid(Bytes packet) const;

  // 0 unless the packet carries a whole TCP header.
  size_t tcp_header_size(Bytes packet) const;
};

// Of the IPv4 header that the packet starts with, options included.
uint16_t ipv4_header_sum(Bytes packet);

// Writes the packet's length into its header, and renews an IPv4 header's checksum.
void set_ip_length(MutableBytes header, size_t packet_length);

// Writes a header with no options, of the addresses' family. Returns its size.
size_t write_ip_header(MutableBytes packet, const IpAddress& source, const IpAddress& destination,
                       IpProtocol protocol, size_t payload_size);

// Calls visit(option) for each IPv4 or TCP option that has a length, up to the first bad one.
template <typename Span, typename Visit>
void for_each_option(Span options, Visit visit) {
  constexpr uint8_t kEnd = 0;
  constexpr uint8_t kNoOperation = 1;
  while (options.size() >= 2 && options[0] != kEnd) {
    size_t size = 1;
    if (options[0] != kNoOperation) {
      size = options[1];
      if (size < 2 || size > options.size()) return;
      visit(options.first(size));
    }
    options = options.subspan(size);
  }
}

}  // namespace ipoib
