#include "datapath/wire/icmp.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "datapath/wire/checksum.h"

namespace ipoib {
namespace {

constexpr size_t kIcmpHeaderSize = 8;
constexpr size_t kChecksumAt = 2;
constexpr size_t kLargestIpv4Error = 576;

// Neither loopback, nor a group, nor the limited broadcast.
bool names_one_ipv4_host(const IpAddress& address) {
  return address.bytes()[0] != IN_LOOPBACKNET && !address.is_multicast() &&
         address != kIpv4Broadcast;
}

// RFC 1122 3.2.2 and RFC 4443 2.4 (e).
bool may_draw_error(Bytes packet, const IpHeader& header) {
  const IpAddress source = header.source(packet);
  if (source.is_unspecified() || source.is_multicast()) return false;
  if (!header.is_v6 &&
      (!names_one_ipv4_host(source) || !names_one_ipv4_host(header.destination(packet)) ||
       (load16(packet, ipv4::kFragmentAt) & ipv4::kOffsetMask) != 0)) {
    return false;
  }
  if (header.transport_at >= std::min<size_t>(header.length, packet.size())) return true;
  const uint8_t type = packet[header.transport_at];
  if (header.protocol == IpProtocol::kIcmpv6) {
    return (type & ICMP6_INFOMSG_MASK) != 0 && type != ND_REDIRECT;
  }
  return header.protocol != IpProtocol::kIcmp || ICMP_INFOTYPE(type);
}

}  // namespace

size_t write_too_big(MutableBytes error, Bytes packet, const IpHeader& header,
                     const IpAddress& reporter, size_t mtu) {
  if (!may_draw_error(packet, header)) return 0;
  const size_t room =
      header.is_v6 ? kLargestIcmpError - ipv6::kHeaderSize : kLargestIpv4Error - ipv4::kHeaderSize;
  const Bytes quoted = packet.first(std::min<size_t>(header.length, room - kIcmpHeaderSize));
  const size_t message_size = kIcmpHeaderSize + quoted.size();
  const size_t message_at =
      write_ip_header(error, reporter, header.source(packet),
                      header.is_v6 ? IpProtocol::kIcmpv6 : IpProtocol::kIcmp, message_size);

  const MutableBytes message = error.subspan(message_at, message_size);
  message[0] = header.is_v6 ? ICMP6_PACKET_TOO_BIG : ICMP_DEST_UNREACH;
  message[1] = header.is_v6 ? 0 : ICMP_FRAG_NEEDED;
  store16(message, kChecksumAt, 0);
  store32(message, 4, mtu);
  store_bytes(message, kIcmpHeaderSize, quoted);
  if (header.is_v6) {
    seal_icmpv6(error.first(message_at + message_size), message_at);
  } else {
    store16(message, kChecksumAt, checksum_from(sum_of(message)));
  }
  return message_at + message_size;
}

size_t write_too_big(MutableBytes error, Bytes packet, const IpHeader& header, Guid port,
                     size_t mtu) {
  const IpAddress destination = header.destination(packet);
  const bool is_to_group = destination.is_v6() && destination.is_multicast();
  return write_too_big(error, packet, header, is_to_group ? link_local_address(port) : destination,
                       mtu);
}

void seal_icmpv6(MutableBytes packet, size_t message_at) {
  const IpHeader header{.protocol = IpProtocol::kIcmpv6, .is_v6 = true};
  const MutableBytes message = packet.subspan(message_at);
  store16(message, kChecksumAt, 0);
  store16(message, kChecksumAt,
          checksum_from(header.pseudo_header_sum(packet) + message.size() + sum_of(message)));
}

}  // namespace ipoib
