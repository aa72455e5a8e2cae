#include "netif/tap/memberships.h"

#include <charconv>
#include <cstring>
#include <fstream>
#include <sstream>

#include "datapath/wire/ipoib.h"

namespace ipoib {
namespace {

template <typename Number>
bool parse_hex(std::string_view digits, Number& value) {
  return digits.size() == 2 * sizeof value &&
         std::from_chars(digits.begin(), digits.end(), value, 16).ptr == digits.end();
}

}  // namespace

// Each interface has a line that starts with its index, and an indented line for each group.
std::vector<IpAddress> parse_igmp(std::istream& text, int interface_index) {
  std::vector<IpAddress> groups;
  bool is_ours = false;
  for (std::string line; std::getline(text, line);) {
    std::string first;
    std::istringstream(line) >> first;
    uint32_t in_memory_order = 0;
    if (!line.starts_with('\t')) {
      is_ours = first == std::to_string(interface_index);
    } else if (is_ours && parse_hex(first, in_memory_order)) {
      std::array<uint8_t, 4> bytes{};
      std::memcpy(bytes.data(), &in_memory_order, bytes.size());
      if (IpAddress::v4(bytes).is_multicast()) groups.push_back(IpAddress::v4(bytes));
    }
  }
  return groups;
}

std::vector<IpAddress> parse_igmp6(std::istream& text, int interface_index) {
  std::vector<IpAddress> groups;
  for (std::string line; std::getline(text, line);) {
    int index = 0;
    std::string name;
    std::string digits;
    std::istringstream(line) >> index >> name >> digits;
    uint64_t high = 0;
    uint64_t low = 0;
    if (index != interface_index || !parse_hex(std::string_view(digits).substr(0, 16), high) ||
        !parse_hex(std::string_view(digits).substr(16), low)) {
      continue;
    }
    std::array<uint8_t, 16> bytes{};
    store64(bytes, 0, high);
    store64(bytes, 8, low);
    if (bytes[0] == 0xff && (bytes[1] & 0xfU) >= kLinkLocalScope) {
      groups.push_back(IpAddress::v6(bytes));
    }
  }
  return groups;
}

std::vector<IpAddress> read_memberships(int interface_index) {
  std::ifstream igmp("/proc/thread-self/net/igmp");
  std::ifstream igmp6("/proc/thread-self/net/igmp6");
  std::vector<IpAddress> groups = parse_igmp(igmp, interface_index);
  std::ranges::copy(parse_igmp6(igmp6, interface_index), std::back_inserter(groups));
  // The kernel lists the newest first.
  std::ranges::reverse(groups);
  return groups;
}

}  // namespace ipoib
