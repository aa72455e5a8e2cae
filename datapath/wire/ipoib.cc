#include "datapath/wire/ipoib.h"

namespace ipoib {
namespace {

constexpr uint16_t kIpv4Signature = 0x401b;
constexpr uint16_t kIpv6Signature = 0x601b;
constexpr uint8_t kTransientFlag = 0x10;

}  // namespace

Gid mgid_for(const IpAddress& group, Pkey pkey, uint8_t scope) {
  Gid mgid{{0xff}};
  store8(mgid.bytes, 1, kTransientFlag | (scope & 0xfU));
  store16(mgid.bytes, 2, group.is_v6() ? kIpv6Signature : kIpv4Signature);
  store16(mgid.bytes, 4, raw(full_member(pkey)));
  if (group.is_v6()) {
    store_bytes(mgid.bytes, 6, group.bytes().last(10));
  } else {
    const uint32_t kept_bits = group == kIpv4Broadcast ? 0xffffffff : 0x0fffffff;
    store32(mgid.bytes, 12, load32(group.bytes(), 0) & kept_bits);
  }
  return mgid;
}

bool is_broadcast_mgid(const Gid& mgid) {
  return mgid == mgid_for(kIpv4Broadcast, Pkey{load16(mgid.bytes, 4)}, mgid.bytes[1]);
}

IpAddress link_local_address(Guid port) {
  Gid gid = Gid::of_port(port);
  gid.bytes[8] |= 0x02U;
  return IpAddress::v6(gid.bytes);
}

Grh Grh::parse(Bytes slot) {
  const uint32_t first_word = load32(slot, 0);
  return {.source = {load_array<16>(slot, 8)},
          .destination = {load_array<16>(slot, 24)},
          .flow_label = first_word & 0xfffffU,
          .traffic_class = static_cast<uint8_t>(first_word >> 20U),
          .hop_limit = slot[7]};
}

void Grh::write(MutableBytes slot, size_t payload_size) const {
  constexpr uint8_t kNextHeaderIba = 0x1b;
  // The length counts the BTH, the DETH, the padding and the invariant CRC.
  constexpr size_t kTransportOverhead = 12 + 8 + 4;
  store32(slot, 0, 6U << 28U | uint32_t{traffic_class} << 20U | (flow_label & 0xfffffU));
  store16(slot, 4, round_up(payload_size, 4) + kTransportOverhead);
  slot[6] = kNextHeaderIba;
  slot[7] = hop_limit;
  store_bytes(slot, 8, source.bytes);
  store_bytes(slot, 24, destination.bytes);
}

}  // namespace ipoib
