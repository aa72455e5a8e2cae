// InfiniBand's names for things, each a type of its own, and IPoIB's link address.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "datapath/base/hash.h"
#include "datapath/wire/bytes.h"

namespace ipoib {

enum class Lid : uint16_t {};
enum class Qpn : uint32_t {};
enum class Guid : uint64_t {};
enum class Pkey : uint16_t {};

template <typename Enum>
constexpr std::underlying_type_t<Enum> raw(Enum value) {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

inline constexpr Qpn kMulticastQpn{0xffffff};
inline constexpr Lid kPermissiveLid{0xffff};
inline constexpr Pkey kDefaultPkey{0xffff};
inline constexpr uint32_t kPsnMask = 0xffffff;

constexpr bool is_multicast(Lid lid) { return raw(lid) >= 0xc000 && lid != kPermissiveLid; }
constexpr bool is_unicast(Lid lid) { return raw(lid) != 0 && raw(lid) < 0xc000; }

// The top bit of a P_Key is the kind of membership, and the rest names the partition.
constexpr uint16_t partition_of(Pkey pkey) { return raw(pkey) & 0x7fffU; }
constexpr Pkey full_member(Pkey pkey) { return Pkey{static_cast<uint16_t>(raw(pkey) | 0x8000U)}; }
constexpr bool may_communicate(Pkey one, Pkey other) {
  return partition_of(one) == partition_of(other) && partition_of(one) != 0 &&
         (one == full_member(one) || other == full_member(other));
}

// Of a port's LIDs, the low `lmc` bits choose one.
constexpr uint8_t path_bits(Lid lid, uint8_t lmc) {
  return static_cast<uint8_t>(raw(lid) & ((1U << lmc) - 1));
}
constexpr Lid base_lid(Lid lid, uint8_t lmc) {
  return Lid{static_cast<uint16_t>(raw(lid) - path_bits(lid, lmc))};
}

inline constexpr uint8_t kLargestIbMtuCode = 5;
inline constexpr uint8_t kLargestOpaMtuCode = 7;

// Codes 1 to 5 stand for 256 to 4096 bytes, and Omni-Path's 6 and 7 for 8192 and 10240. Any other
// gives 0.
constexpr size_t decode_mtu(unsigned code) {
  if (code == kLargestOpaMtuCode) return 10240;
  return code >= 1 && code < kLargestOpaMtuCode ? 128U << code : 0;
}

// Gbit/s, or 0 for a code that we do not know.
double decode_rate(unsigned code);

struct Gid {
  std::array<uint8_t, 16> bytes{};

  // With the default subnet prefix, fe80::/64.
  static Gid of_port(Guid guid);

  Guid guid() const { return Guid{load64(bytes, 8)}; }
  bool is_multicast() const { return bytes[0] == 0xff; }
  uint64_t hash() const { return hash_combine(hash_combine(0, load64(bytes, 0)), raw(guid())); }
  auto operator<=>(const Gid&) const = default;
};

// Who an IPoIB interface is. The flags of its address are no part of that (RFC 4755 3.1).
struct PeerId {
  Qpn qpn{};
  Gid gid;

  uint64_t hash() const { return hash_combine(gid.hash(), raw(qpn)); }
  auto operator<=>(const PeerId&) const = default;
};

// RFC 4391 9.1.1: flags, the QPN of the UD queue pair, and the port's GID.
struct LinkAddress {
  static constexpr size_t kSize = 20;

  PeerId id;
  bool accepts_rc = false;

  static LinkAddress parse(Bytes bytes, size_t at);
  std::array<uint8_t, kSize> bytes() const;

  // False for the management queue pairs, a group, and an empty GID.
  bool names_an_interface() const;
  bool operator==(const LinkAddress&) const = default;
};

std::string to_string(const Gid& gid);
std::string to_string(Guid guid);
std::string to_string(Pkey pkey);
std::string to_string(const LinkAddress& address);
std::string to_string(const PeerId& peer);
std::string to_colon_hex(Bytes bytes);

// Takes 0x0002c90300001895, 0002c90300001895 and 0002:c903:0000:1895. Refuses zero.
std::optional<Guid> parse_guid(std::string_view text);
// Hexadecimal after 0x, else decimal. Gives the full member's key, and refuses partition zero.
std::optional<Pkey> parse_pkey(std::string_view text);  // Throws Error if it may be octal.

}  // namespace ipoib
