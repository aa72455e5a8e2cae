#include "datapath/hca/verbs/roce_addresses.h"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <set>

#include "datapath/hca/verbs/owned.h"
#include "datapath/hca/verbs/port_query.h"

namespace ipoib::verbs {
namespace {

// An address vector has eight bits for the index.
constexpr int kLargestGidTable = 256;
// An IPv4 header fills the second half of the slot.
constexpr size_t kIpv4HeaderAt = 20;

std::set<Gid> assigned_ipv6_addresses() {
  std::set<Gid> addresses;
  ifaddrs* first = nullptr;
  if (!query_succeeds([&] { return ::getifaddrs(&first); })) return addresses;
  const Owned<ifaddrs, ::freeifaddrs> list(first);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET6) continue;
    const auto* address = reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr);
    addresses.insert({load_array<16>(address->sin6_addr.s6_addr, 0)});
  }
  return addresses;
}

}  // namespace

bool is_ipv4(const Gid& gid) { return load64(gid.bytes, 0) == 0 && load32(gid.bytes, 8) == 0xffff; }

Gid gid_of(const IpAddress& address) {
  Gid gid;
  store16(gid.bytes, 10, 0xffff);
  store_bytes(gid.bytes, gid.bytes.size() - address.bytes().size(), address.bytes());
  return gid;
}

Gid underlay_group(Pkey partition, bool over_ipv4) {
  if (!over_ipv4) return mgid_for(kIpv4Broadcast, partition);
  // In 239.192.0.0/14, which RFC 2365 leaves to each organisation.
  Gid group = gid_of(IpAddress::v4({239, 195, 0, 0}));
  store16(group.bytes, 14, partition_of(partition));
  return group;
}

std::optional<Grh> parse_ip_header(Bytes slot, bool over_ipv4) {
  if (!over_ipv4) return slot[0] >> 4U == 6 ? std::optional(Grh::parse(slot)) : std::nullopt;
  const Bytes header = slot.subspan(kIpv4HeaderAt);
  if (header[0] != 0x45) return std::nullopt;
  return Grh{.source = gid_of(IpAddress::v4(load_array<4>(header, 12))),
             .destination = gid_of(IpAddress::v4(load_array<4>(header, 16))),
             .traffic_class = header[1],
             .hop_limit = header[8]};
}

std::vector<GidCandidate> read_gid_table(ibv_context& context, uint8_t port, int length) {
  const std::set<Gid> assigned = assigned_ipv6_addresses();
  std::vector<GidCandidate> table;
  for (int index = 0; index < std::min(length, kLargestGidTable); ++index) {
    ibv_gid_entry entry{};
    bool is_empty = false;
    const auto query = [&] {
      const int result = ibv_query_gid_ex(&context, port, index, &entry, 0);
      is_empty = result == ENODATA;
      return is_empty ? 0 : result;
    };
    if (!query_succeeds(query, "ibv_query_gid_ex") || is_empty) continue;
    const Gid gid{load_array<16>(entry.gid.raw, 0)};
    table.push_back({gid, static_cast<uint8_t>(index), entry.ndev_ifindex,
                     is_ipv4(gid) || assigned.contains(gid),
                     entry.gid_type == IBV_GID_TYPE_ROCE_V2});
  }
  return table;
}

std::vector<GidCandidate> usable_gids(std::vector<GidCandidate> table) {
  const bool has_v2 = std::ranges::any_of(table, &GidCandidate::is_v2);
  std::erase_if(table, [has_v2](const GidCandidate& candidate) {
    return has_v2 ? !candidate.is_v2 : is_ipv4(candidate.gid);
  });
  return table;
}

std::optional<GidCandidate> choose_gid(const std::vector<GidCandidate>& table,
                                       std::optional<unsigned> index, const Gid& previous) {
  const auto rank = [&](const GidCandidate& candidate) {
    if (index) return candidate.index == *index ? 1 : 0;
    if (!candidate.is_assigned) return 0;
    return (is_ipv4(candidate.gid) ? 3 : 1) + (candidate.gid == previous ? 1 : 0);
  };
  const auto best = std::ranges::max_element(table, {}, rank);
  if (best == table.end() || rank(*best) == 0) return std::nullopt;
  return *best;
}

Lid LidTable::lid_of(const Gid& gid, const Gid& own) {
  if (gid == own) return kOwnLid;
  const uint64_t key = std::max<uint64_t>(gid.hash(), 1);
  const auto lid_at = [](size_t slot) { return Lid{static_cast<uint16_t>(kFirstLid + slot)}; };
  for (size_t probe = 0; probe < kProbes; ++probe) {
    const size_t slot = (key + probe) % kSize;
    uint64_t held = keys_[slot];
    if (held == 0 && keys_[slot].compare_exchange_strong(held, key)) held = key;
    if (held == key) return lid_at(slot);
  }
  keys_[key % kSize] = key;
  return lid_at(key % kSize);
}

}  // namespace ipoib::verbs
