#include "netif/host/tap/memberships.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <set>
#include <sstream>

#include "datapath/base/error.h"
#include "datapath/base/number.h"

namespace ipoib {
namespace {

template <typename Number>
bool parse_hex(std::string_view digits, Number& value) {
  const auto parsed = parse_number<Number>(digits, 16);
  value = parsed.value_or(0);
  return parsed && digits.size() == 2 * sizeof value;
}

// A kernel with no IPv6 lacks that file.
template <typename Parse>
auto parse_file(const std::string& name, Parse parse, int interface_index) {
  std::ifstream file("/proc/thread-self/net/" + name);
  if (!file && is_shortage(errno)) throw_system_error(errno, "read the host's multicast groups");
  auto parsed = parse(file, interface_index);
  if (file.bad()) throw_system_error(ENOMEM, "read the host's multicast groups");
  return parsed;
}

std::optional<IpAddress> link_local_group_at(const Mac& mac) {
  const auto& bytes = mac.bytes;
  const IpAddress local = IpAddress::v4({224, 0, 0, bytes[5]});
  const IpAddress solicited = solicited_node_group(
      IpAddress::v6({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, bytes[3], bytes[4], bytes[5]}));
  if (multicast_mac(local) == mac) return local;
  return multicast_mac(solicited) == mac ? std::optional(solicited) : std::nullopt;
}

bool is_for_ip(const Mac& mac) {
  return load16(mac.bytes, 0) == 0x3333 || load32(mac.bytes, 0) >> 7U == 0x01005e00U >> 7U;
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

MacUsers parse_dev_mcast(std::istream& text, int interface_index) {
  MacUsers users;
  for (std::string line; std::getline(text, line);) {
    int index = 0;
    std::string name;
    int count = 0;
    int is_static = 0;
    std::string digits;
    std::istringstream(line) >> index >> name >> count >> is_static >> digits;
    uint64_t number = 0;
    if (index != interface_index || !parse_hex(digits + "0000", number)) continue;
    std::array<uint8_t, sizeof number> bytes{};
    store64(bytes, 0, number);
    users[Mac::parse(bytes, 0)] = count;
  }
  return users;
}

Memberships add_upper_devices(std::vector<IpAddress> groups, MacUsers users) {
  const std::set<IpAddress> listed(groups.begin(), groups.end());
  for (const IpAddress& group : groups) --users[multicast_mac(group)];
  Memberships memberships{std::move(groups)};
  for (const auto& [mac, unexplained] : users) {
    if (unexplained <= 0 || !is_for_ip(mac)) continue;
    memberships.has_upper_listeners = true;
    const auto group = link_local_group_at(mac);
    if (group && !listed.contains(*group)) memberships.groups.push_back(*group);
  }
  return memberships;
}

Memberships read_memberships(int interface_index) {
  const MacUsers before = parse_file("dev_mcast", parse_dev_mcast, interface_index);
  std::vector<IpAddress> groups = parse_file("igmp", parse_igmp, interface_index);
  std::ranges::copy(parse_file("igmp6", parse_igmp6, interface_index), std::back_inserter(groups));
  // The kernel lists the newest first.
  std::ranges::reverse(groups);

  Memberships memberships = add_upper_devices(groups, before);
  if (!memberships.has_upper_listeners) return memberships;
  // A group that the host left between the reads would look like an upper device's.
  MacUsers lasting = parse_file("dev_mcast", parse_dev_mcast, interface_index);
  for (auto& [mac, count] : lasting)
    count = before.contains(mac) ? std::min(count, before.at(mac)) : 0;
  return add_upper_devices(std::move(groups), std::move(lasting));
}

}  // namespace ipoib
