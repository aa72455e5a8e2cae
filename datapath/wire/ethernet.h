// The Ethernet header that the host sees.
#pragma once

#include "datapath/wire/ipoib.h"

namespace ipoib {

struct Mac {
  static constexpr size_t kSize = 6;

  std::array<uint8_t, kSize> bytes{};

  static constexpr Mac parse(Bytes from, size_t at) { return {load_array<kSize>(from, at)}; }

  bool is_multicast() const { return (bytes[0] & 1U) != 0; }
  bool names_an_interface() const { return !is_multicast() && hash() != 0; }
  uint64_t hash() const { return uint64_t{load16(bytes, 0)} << 32U | load32(bytes, 2); }
  // GCC inlines this memcmp, and not the default's.
  bool operator==(const Mac& other) const {
    return std::memcmp(bytes.data(), other.bytes.data(), kSize) == 0;
  }
  auto operator<=>(const Mac&) const = default;
};

inline constexpr Mac kBroadcastMac{{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};

inline std::string to_string(const Mac& mac) { return to_colon_hex(mac.bytes); }

// RFC 1112 6.4 and RFC 2464 7.
inline Mac multicast_mac(const IpAddress& group) {
  const Bytes low = group.bytes().last(4);
  if (group.is_v6()) return {{0x33, 0x33, low[0], low[1], low[2], low[3]}};
  return {{0x01, 0x00, 0x5e, static_cast<uint8_t>(low[1] & 0x7fU), low[2], low[3]}};
}

struct EthernetHeader {
  static constexpr size_t kSize = 14;

  Mac destination;
  Mac source;
  EtherType type{};

  static constexpr std::optional<EthernetHeader> parse(Bytes frame) {
    if (frame.size() < kSize) return std::nullopt;
    return EthernetHeader{Mac::parse(frame, 0), Mac::parse(frame, 6), EtherType{load16(frame, 12)}};
  }

  constexpr void write(MutableBytes frame) const { write(frame, destination, source, type); }
  // For the packet path, since a copy of fields that were just written stalls the processor.
  static constexpr void write(MutableBytes frame, const Mac& destination, const Mac& source,
                              EtherType type) {
    store_bytes(frame, 0, destination.bytes);
    store_bytes(frame, 6, source.bytes);
    store16(frame, 12, raw(type));
  }
};

}  // namespace ipoib
