#include "datapath/hca/soft/subnet.h"

#include <map>

namespace ipoib::soft {
namespace {

using Membership = Subnet::Membership;

constexpr uint64_t kStateBits = 0xf;
constexpr uint64_t kInUse = 0x10;

uint64_t key_of(const Gid& mgid) { return (mgid.hash() & ~kStateBits) | kInUse; }
uint64_t key_in(uint64_t tag) { return tag & ~kStateBits; }
uint8_t state_in(uint64_t tag) { return static_cast<uint8_t>(tag & kStateBits); }

std::span<Membership> used_memberships(Subnet& subnet, PortIndex port) {
  return std::span(subnet.memberships[raw(port)])
      .first(std::min(subnet[port].memberships_used.load(), kMaxGroupsPerPort));
}

Membership* find_membership(Subnet& subnet, PortIndex port, uint64_t key) {
  for (Membership& membership : used_memberships(subnet, port)) {
    if (key_in(membership.tag) == key) return &membership;
  }
  return nullptr;
}

Membership* claim_membership(Subnet& subnet, PortIndex port, uint64_t key) {
  std::atomic<uint32_t>& used = subnet[port].memberships_used;
  for (uint32_t index = 0; index < kMaxGroupsPerPort; ++index) {
    Membership& membership = subnet.memberships[raw(port)][index];
    uint64_t tag = 0;
    if (!membership.tag.compare_exchange_strong(tag, key) && key_in(tag) != key) continue;
    uint32_t seen = used;
    while (seen <= index && !used.compare_exchange_weak(seen, index + 1)) {
    }
    return &membership;
  }
  return nullptr;
}

void store_parameters(Membership& membership, const MemberRecord& record) {
  membership.parameters[0] = uint64_t{record.qkey} << 32U | record.flow_label;
  membership.parameters[1] =
      uint64_t{raw(record.pkey)} << 16U | uint64_t{record.mtu.code} << 8U | record.rate.code;
  membership.parameters[2] = uint64_t{record.traffic_class} << 16U |
                             uint64_t{record.service_level} << 8U | record.hop_limit;
  membership.mgid[0] = load64(record.mgid.bytes, 0);
  membership.mgid[1] = load64(record.mgid.bytes, 8);
}

MemberRecord load_parameters(const Membership& membership) {
  const uint64_t keys = membership.parameters[0];
  const uint64_t link = membership.parameters[1];
  const uint64_t service = membership.parameters[2];
  return {.qkey = static_cast<uint32_t>(keys >> 32U),
          .mtu = Selected::exactly(static_cast<uint8_t>(link >> 8U)),
          .traffic_class = static_cast<uint8_t>(service >> 16U),
          .pkey = Pkey{static_cast<uint16_t>(link >> 16U)},
          .rate = Selected::exactly(static_cast<uint8_t>(link)),
          .service_level = static_cast<uint8_t>(service >> 8U & 0xfU),
          .flow_label = static_cast<uint32_t>(keys & 0xfffffU),
          .hop_limit = static_cast<uint8_t>(service)};
}

using From = Exclusion::From;

// The port's index plus one, or zero for every port. Then a full member's key to exclude it from
// the partition, a limited member's to make it one, or that of partition zero for the GRH.
uint32_t encode(const Exclusion& exclusion) {
  const Pkey partition = exclusion.from == From::kLocalHeaders ? Pkey{} : exclusion.pkey;
  const uint32_t key = exclusion.from == From::kFullMembership ? partition_of(partition)
                                                               : raw(full_member(partition));
  return (exclusion.port ? raw(*exclusion.port) + 1U : 0) << 16U | key;
}

bool is_excluded(const Subnet& subnet, PortIndex port, From from, Pkey pkey = {}) {
  const uint32_t for_all = encode({pkey, std::nullopt, from});
  const uint32_t for_one = encode({pkey, port, from});
  return std::ranges::any_of(subnet.exclusions,
                             [&](uint32_t entry) { return entry == for_all || entry == for_one; });
}

void forget_memberships(Subnet& subnet, PortIndex port) {
  for (Membership& membership : used_memberships(subnet, port)) membership.tag = 0;
  ++subnet.membership_changes;
}

}  // namespace

uint8_t Subnet::broadcast_mtu() const {
  const uint32_t code = group_mtu;
  return code >= 1 && code <= kLargestOpaMtuCode ? static_cast<uint8_t>(code) : kDefaultGroupMtu;
}

uint8_t Subnet::port_mtu() const {
  return std::max(broadcast_mtu(), traits().path_mtu) > kPortMtu ? kLargestOpaMtuCode : kPortMtu;
}

void Subnet::set_traits(const Traits& wanted) {
  Traits before = Traits::decode(encoded_traits.exchange(wanted.encode()));
  before.is_congested = wanted.is_congested;
  if (before != wanted) restart_ports();
}

void Subnet::restart_ports() {
  ++renumberings;
  if (sm_off == 0) restart_sm();
}

uint32_t Subnet::limited_rate() const {
  const uint32_t wanted = rate;
  return wanted != 0 ? std::clamp(wanted, kLeastRate, kMostRate) : 0;
}

std::optional<PortIndex> Subnet::find_port(Guid guid) {
  for (uint16_t index = 0; index < kMaxPorts && raw(guid) != 0; ++index) {
    if (ports[index].guid == raw(guid)) return PortIndex{index};
  }
  return std::nullopt;
}

std::optional<PortIndex> Subnet::claim_port(Guid guid) {
  // All claimers walk in one order, so two with the same GUID meet at the same port.
  for (uint16_t index = 0; index < kMaxPorts; ++index) {
    uint64_t holder = 0;
    if (ports[index].guid.compare_exchange_strong(holder, raw(guid)) || holder == raw(guid)) {
      return PortIndex{index};
    }
  }
  return std::nullopt;
}

void Subnet::reset_port(PortIndex port) {
  (*this)[port].cm_seat = 0;
  forget_memberships(*this, port);
}

void Subnet::reassign_port(PortIndex port, Guid guid) {
  (*this)[port].cable_pulled = 0;
  for (const Exclusion& exclusion : list_exclusions()) {
    if (exclusion.port == port) readmit(exclusion);
  }
  (*this)[port].guid = raw(guid);
}

void Subnet::occupy(const Seat& seat) {
  SeatRecord& record = (*this)[seat.index];
  record.incarnation = 0;
  record.port = raw(seat.port);
  record.incarnation = seat.incarnation;
  ++seat_changes;
}

void Subnet::vacate(SeatIndex seat) {
  (*this)[seat].incarnation = 0;
  ++seat_changes;
}

uint8_t Subnet::join_state(PortIndex port, const Gid& mgid) {
  const Membership* membership = find_membership(*this, port, key_of(mgid));
  return membership != nullptr ? state_in(membership->tag) : 0;
}

// Another seat of the port may free an entry, and a third give it to another group, at any moment.
// So both of these change a tag only while it still holds their key.
std::optional<uint8_t> Subnet::join(PortIndex port, const MemberRecord& record) {
  const uint64_t key = key_of(record.mgid);
  for (;;) {
    Membership* membership = find_membership(*this, port, key);
    if (membership == nullptr) membership = claim_membership(*this, port, key);
    if (membership == nullptr) return std::nullopt;

    // The state comes last: until it is set, nobody reads the parameters.
    uint64_t tag = membership->tag;
    if (tag == key) store_parameters(*membership, record);
    const uint64_t joined = tag | state_in(record.join_state);
    if (key_in(tag) != key || !membership->tag.compare_exchange_strong(tag, joined)) continue;
    if (joined != tag) ++membership_changes;
    return state_in(joined);
  }
}

uint8_t Subnet::leave(PortIndex port, const Gid& mgid, uint8_t state) {
  const uint64_t key = key_of(mgid);
  uint8_t remaining = 0;
  // Seats that joined at the same moment may have taken an entry each.
  for (Membership& membership : used_memberships(*this, port)) {
    for (uint64_t tag = membership.tag; key_in(tag) == key;) {
      const uint8_t kept = state_in(tag & ~uint64_t{state});
      if (!membership.tag.compare_exchange_weak(tag, kept != 0 ? key | kept : 0)) continue;
      remaining |= kept;
      ++membership_changes;
      break;
    }
  }
  return remaining;
}

std::optional<MemberRecord> Subnet::find_group(const Gid& mgid) {
  const uint64_t key = key_of(mgid);
  for (uint16_t index = 0; index < kMaxPorts; ++index) {
    const Membership* membership = find_membership(*this, PortIndex{index}, key);
    if (membership != nullptr && (state_in(membership->tag) & kKeepsGroup) != 0) {
      return load_parameters(*membership);
    }
  }
  return std::nullopt;
}

std::vector<MemberRecord> Subnet::list_memberships(PortIndex port) {
  std::map<Gid, MemberRecord> groups;
  for (const Membership& membership : used_memberships(*this, port)) {
    const uint64_t tag = membership.tag;
    MemberRecord record = load_parameters(membership);
    store64(record.mgid.bytes, 0, membership.mgid[0]);
    store64(record.mgid.bytes, 8, membership.mgid[1]);
    // The entry may have gone to another group while we read it.
    if (state_in(tag) == 0 || key_in(tag) != key_of(record.mgid)) continue;
    groups.try_emplace(record.mgid, record).first->second.join_state |= state_in(tag);
  }
  std::vector<MemberRecord> all;
  all.reserve(groups.size());
  for (const auto& [mgid, record] : groups) all.push_back(record);
  return all;
}

void Subnet::restart_sm() {
  for (uint16_t index = 0; index < kMaxPorts; ++index) forget_memberships(*this, PortIndex{index});
  sm_off = 0;
  ++sm_starts;
}

void Subnet::renumber() {
  ++renumberings;
  restart_sm();
}

bool Subnet::exclude(const Exclusion& exclusion) {
  const uint32_t wanted = encode(exclusion);
  if (std::ranges::any_of(exclusions, [&](const auto& entry) { return entry == wanted; })) {
    return true;
  }
  for (auto& entry : exclusions) {
    if (uint32_t vacant = 0; entry.compare_exchange_strong(vacant, wanted)) {
      ++exclusion_changes;
      return true;
    }
  }
  return false;
}

void Subnet::readmit(const Exclusion& exclusion) {
  const uint32_t compared = exclusion.port ? ~0U : 0xffffU;
  for (auto& entry : exclusions) {
    uint32_t seen = entry;
    if ((seen & compared) == encode(exclusion)) entry.compare_exchange_strong(seen, 0);
  }
  ++exclusion_changes;
}

void Subnet::readmit_all() {
  for (auto& entry : exclusions) {
    if (entry.exchange(0) != 0) ++exclusion_changes;
  }
}

bool Subnet::admits(PortIndex port, Pkey pkey) const {
  return partition_of(pkey) != 0 && !is_excluded(*this, port, From::kPartition, pkey);
}

Pkey Subnet::pkey_of(PortIndex port, Pkey partition) const {
  if (!admits(port, partition)) return {};
  return is_excluded(*this, port, From::kFullMembership, partition) ? Pkey{partition_of(partition)}
                                                                    : full_member(partition);
}

bool Subnet::requires_grh(PortIndex port) const {
  return is_excluded(*this, port, From::kLocalHeaders);
}

std::vector<Exclusion> Subnet::list_exclusions() const {
  std::vector<Exclusion> all;
  for (const uint32_t entry : exclusions) {
    const uint32_t port = entry >> 16U;
    if (entry == 0 || port > kMaxPorts) continue;
    const Pkey key{static_cast<uint16_t>(entry)};
    if (partition_of(key) == 0) {
      all.push_back({.from = From::kLocalHeaders});
    } else {
      all.push_back({.pkey = full_member(key),
                     .from = key == full_member(key) ? From::kPartition : From::kFullMembership});
    }
    if (port != 0) all.back().port = PortIndex{static_cast<uint16_t>(port - 1)};
  }
  return all;
}

}  // namespace ipoib::soft
