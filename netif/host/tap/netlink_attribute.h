// Reading netlink attributes.
#pragma once

#include <netlink/attr.h>

#include <cstring>
#include <optional>

#include "datapath/wire/ip_address.h"

namespace ipoib {

// Null if it is not there, or if `parent` is null.
inline nlattr* nested(nlattr* parent, int type) {
  return parent != nullptr ? nla_find(static_cast<nlattr*>(nla_data(parent)), nla_len(parent), type)
                           : nullptr;
}

// Nothing if the attribute is null or too short.
template <typename Value>
std::optional<Value> value_in(const nlattr* attribute, size_t offset = 0) {
  Value value{};
  if (attribute == nullptr || static_cast<size_t>(nla_len(attribute)) < offset + sizeof value) {
    return std::nullopt;
  }
  std::memcpy(&value, static_cast<const uint8_t*>(nla_data(attribute)) + offset, sizeof value);
  return value;
}

// Nothing unless the family is IPv4 or IPv6.
inline std::optional<IpAddress> address_in(const nlattr* attribute, int family) {
  const auto v4 = value_in<std::array<uint8_t, 4>>(attribute);
  const auto v6 = value_in<std::array<uint8_t, 16>>(attribute);
  if (family == AF_INET && v4) return IpAddress::v4(*v4);
  if (family == AF_INET6 && v6) return IpAddress::v6(*v6);
  return std::nullopt;
}

}  // namespace ipoib
