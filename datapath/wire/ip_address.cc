#include "datapath/wire/ip_address.h"

#include <arpa/inet.h>

#include "datapath/base/number.h"

namespace ipoib {

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  if (text.find('\0') != std::string::npos) return std::nullopt;
  std::array<uint8_t, 16> bytes{};
  if (::inet_pton(AF_INET, text.c_str(), bytes.data()) == 1) return v4(load_array<4>(bytes, 0));
  if (::inet_pton(AF_INET6, text.c_str(), bytes.data()) == 1) return v6(bytes);
  return std::nullopt;
}

IpAddress solicited_node_group(const IpAddress& address) {
  std::array<uint8_t, 16> group{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff};
  store_bytes(group, 13, address.bytes().last(3));
  return IpAddress::v6(group);
}

std::optional<IpPrefix> IpPrefix::parse(const std::string& text) {
  const size_t slash = text.find('/');
  const auto address = IpAddress::parse(text.substr(0, slash));
  if (!address) return std::nullopt;
  const unsigned longest = address->is_v6() ? 128 : 32;
  if (slash == std::string::npos) return IpPrefix{*address, longest};

  const auto length = parse_between(std::string_view(text).substr(slash + 1), 0U, longest);
  if (!length) return std::nullopt;
  return IpPrefix{*address, *length};
}

std::string to_string(const IpAddress& address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(address.is_v6() ? AF_INET6 : AF_INET, address.bytes().data(), text.data(),
              text.size());
  return text.data();
}

std::string to_string(const IpPrefix& prefix) {
  return to_string(prefix.address) + '/' + std::to_string(prefix.length);
}

}  // namespace ipoib
