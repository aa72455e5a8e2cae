// IPoIB's own formats and constants: RFC 4391 and RFC 4755, as Linux speaks them.
#pragma once

#include "datapath/wire/identifiers.h"
#include "datapath/wire/ip_address.h"

namespace ipoib {

enum class EtherType : uint16_t {
  kIpv4 = 0x0800,
  kArp = 0x0806,
  kReverseArp = 0x8035,
  kVlan = 0x8100,
  kIpv6 = 0x86dd,
  kServiceVlan = 0x88a8,
  // Our extension, under IEEE's first experimental type: a CM message on the UD queue pair.
  kConnectionManagement = 0x88b5,
};

// RFC 4391 6: the type and two reserved bytes, the same on UD and RC.
inline constexpr size_t kIpoibHeaderSize = 4;
// Every UD receive starts with room for a global route header, sent or not.
inline constexpr size_t kGrhSize = 40;
inline constexpr size_t kLargestIbMtu = 4096;
inline constexpr size_t kLargestDatagramMtu = kLargestIbMtu - kIpoibHeaderSize;
inline constexpr size_t kUsualDatagramMtu = 2048 - kIpoibHeaderSize;
inline constexpr size_t kConnectedMtu = 65520;
inline constexpr size_t kSmallestIpv4Mtu = 68;
inline constexpr size_t kSmallestIpv6Mtu = 1280;
inline constexpr uint8_t kLinkLocalScope = 2;

constexpr void write_ipoib_header(MutableBytes packet, EtherType type) {
  store32(packet, 0, uint32_t{raw(type)} << 16U);
}

// Linux and FreeBSD put 0x10 in the first byte, where RFC 4755 3.5 has 0x01. We follow them.
constexpr uint64_t service_id_for(Qpn ud_qpn) { return 0x1000000000000000U + raw(ud_qpn); }

// RFC 4391 4. `group` is a multicast address or 255.255.255.255. The scope is that of the
// broadcast group, never that of the IP address.
Gid mgid_for(const IpAddress& group, Pkey pkey, uint8_t scope = kLinkLocalScope);
bool is_broadcast_mgid(const Gid& mgid);

// What a datagram of ours holds under an MTU code. Omni-Path's larger ones are only received.
constexpr size_t datagram_mtu(unsigned code) {
  return decode_mtu(code < kLargestIbMtuCode ? code : kLargestIbMtuCode) - kIpoibHeaderSize;
}

// RFC 4391 8. Like Linux, it sets the universal/local bit rather than inverting it.
IpAddress link_local_address(Guid port);

// The fields of a global route header (IBA 8.3).
struct Grh {
  Gid source;
  Gid destination;
  uint32_t flow_label = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;

  static Grh parse(Bytes slot);
  void write(MutableBytes slot, size_t payload_size) const;
};

}  // namespace ipoib
