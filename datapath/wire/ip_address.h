// An IPv4 or IPv6 address.
#pragma once

#include <compare>
#include <optional>
#include <string>

#include "datapath/base/hash.h"
#include "datapath/wire/bytes.h"

namespace ipoib {

class IpAddress {
 public:
  // 0.0.0.0
  constexpr IpAddress() = default;

  static constexpr IpAddress v4(const std::array<uint8_t, 4>& bytes) { return IpAddress(bytes); }
  static constexpr IpAddress v6(const std::array<uint8_t, 16>& bytes) { return IpAddress(bytes); }
  static std::optional<IpAddress> parse(const std::string& text);

  constexpr bool is_v6() const { return size_ == 16; }
  constexpr Bytes bytes() const { return Bytes(bytes_).first(size_); }

  bool is_multicast() const { return is_v6() ? bytes_[0] == 0xff : bytes_[0] >> 4U == 0xe; }
  bool is_unspecified() const { return bytes_ == decltype(bytes_){}; }
  uint64_t hash() const {
    return hash_combine(hash_combine(0, load64(bytes_, 0)), load64(bytes_, 8));
  }
  // For an address that is still in its packet.
  bool has_bytes(Bytes other) const {
    return other.size() == size_ && (is_v6() ? std::memcmp(bytes_.data(), other.data(), 16) == 0
                                             : std::memcmp(bytes_.data(), other.data(), 4) == 0);
  }
  // The default would call memcmp.
  constexpr bool operator==(const IpAddress& other) const {
    return size_ == other.size_ && load64(bytes_, 0) == load64(other.bytes_, 0) &&
           load64(bytes_, 8) == load64(other.bytes_, 8);
  }
  auto operator<=>(const IpAddress&) const = default;

 private:
  constexpr explicit IpAddress(Bytes bytes) : size_(static_cast<uint8_t>(bytes.size())) {
    copy_apart(bytes_, bytes);
  }

  uint8_t size_ = 4;
  std::array<uint8_t, 16> bytes_{};
};

inline constexpr IpAddress kIpv4Broadcast = IpAddress::v4({255, 255, 255, 255});
inline constexpr IpAddress kAllHosts = IpAddress::v4({224, 0, 0, 1});
inline constexpr IpAddress kAllNodes =
    IpAddress::v6({0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1});

// The group on which an IPv6 address is solicited (RFC 4291 2.7.1).
IpAddress solicited_node_group(const IpAddress& address);

// An address with the length of its subnet's prefix.
struct IpPrefix {
  IpAddress address;
  unsigned length = 0;

  // ADDRESS/LENGTH, or a bare address for a host prefix.
  static std::optional<IpPrefix> parse(const std::string& text);

  bool operator==(const IpPrefix&) const = default;
};

std::string to_string(const IpAddress& address);
std::string to_string(const IpPrefix& prefix);

}  // namespace ipoib
