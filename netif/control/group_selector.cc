#include "netif/control/group_selector.h"

namespace ipoib {
namespace {

// Each IPv6 address of each guest has a solicited-node group, so those go last.
enum class Need { kHigh, kUpperDevice, kGuest, kGuestsLinkLocal };

// An address that is made from a MAC ends like it.
IpAddress solicited_node_group_for(const Mac& mac) {
  std::array<uint8_t, 16> address{};
  store_bytes(address, address.size() - Mac::kSize, mac.bytes);
  return solicited_node_group(IpAddress::v6(address));
}

}  // namespace

void GroupSelector::set_host(const HostState& host, TimePoint now) {
  host_addresses_ = host.addresses;
  host_needs_snooping_ = host.needs_snooping;
  follow_snooping(now);
}

void GroupSelector::set_host_groups(std::vector<IpAddress> groups) {
  host_groups_ = std::move(groups);
  has_new_host_groups_ = true;
  join_groups();
}

void GroupSelector::set_carrier(bool carrier, TimePoint now) {
  has_carrier_ = carrier;
  if (!carrier) return tables_.snooper.stop_asking();
  if (has_unlisted_listeners()) tables_.snooper.ask_everyone(now);
}

void GroupSelector::note_new_guest(const Endpoint& guest, TimePoint now) {
  // The first may be one of many that a restart has not found yet.
  if (tables_.endpoints.guests().size() > 1) return tables_.snooper.ask_guest(guest.mac, now);
  tables_.snooper.ask_everyone(now);
  join_groups();
}

void GroupSelector::note_guest_gone(const Endpoint& guest, TimePoint now) {
  tables_.snooper.note_gone(guest.id, now);
  if (tables_.endpoints.guests().empty()) join_groups();
}

bool GroupSelector::poll(TimePoint now) {
  const bool has_new_list = std::exchange(has_new_host_groups_, false);
  if (has_new_list) review_host_reports(now);
  const bool has_asked = tables_.snooper.poll(now);
  bool has_changed = tables_.snooper.consume_change();
  has_changed |= tables_.local_groups.poll(now);
  if (has_changed) join_groups();
  return has_changed || has_new_list || has_asked;
}

// A report from the host's MAC for a group that it does not list is from a device that shares the
// MAC. One that tc or XDP feeds shows itself in no other way.
void GroupSelector::review_host_reports(TimePoint now) {
  if (host_needs_snooping_ || !tables_.endpoints.guests().empty()) return;
  const bool is_shared = tables_.snooper.has_listener_beyond(host_groups_);
  if (!is_shared) tables_.snooper.forget_all();
  if (std::exchange(is_mac_shared_, is_shared) != is_shared) follow_snooping(now);
}

void GroupSelector::follow_snooping(TimePoint now) {
  const bool is_snooped = host_needs_snooping_ || is_mac_shared_;
  if (has_carrier_ && is_snooped && !tables_.endpoints.host().is_snooped)
    tables_.snooper.ask_everyone(now);
  tables_.endpoints.set_host_snooped(is_snooped);
  join_groups();
}

// The host's own come first, in case there are too many.
void GroupSelector::join_groups() {
  std::vector<IpAddress> groups = host_groups_;
  std::set<IpAddress> seen(groups.begin(), groups.end());
  const auto add = [&](const IpAddress& group) {
    if (seen.insert(group).second) groups.push_back(group);
  };
  for (const IpAddress& address : host_addresses_) {
    if (tables_.endpoints.host().is_snooped && address.is_v6()) add(solicited_node_group(address));
  }
  std::ranges::for_each(tables_.snooper.groups(), add);
  if (has_unlisted_listeners()) std::ranges::for_each(tables_.local_groups.groups(), add);
  leave_out_least_needed(groups);
  tables_.control.groups().set_host_groups(std::move(groups));
}

void GroupSelector::leave_out_least_needed(std::vector<IpAddress>& groups) {
  if (groups.size() < GroupTable::kMaxWanted) {
    needed_ = groups.size();
    left_out_ = 0;
    return;
  }
  std::map<IpAddress, Need> known;
  for (const Endpoint& guest : tables_.endpoints.guests())
    known[solicited_node_group_for(guest.mac)] = Need::kGuestsLinkLocal;
  for (const IpAddress& address : host_addresses_) {
    if (address.is_v6()) known[solicited_node_group(address)] = Need::kHigh;
  }
  const auto need_for = [&](const IpAddress& group) {
    if (!group.is_v6() || solicited_node_group(group) != group) return Need::kHigh;
    if (const auto found = known.find(group); found != known.end()) return found->second;
    return tables_.snooper.last_reporter(group) == tables_.endpoints.host().id ? Need::kUpperDevice
                                                                               : Need::kGuest;
  };
  std::vector<Need> needs(groups.size());
  std::ranges::transform(groups, needs.begin(), need_for);
  needed_ = groups.size() - std::ranges::count(needs, Need::kGuestsLinkLocal);
  // GroupTable limits the others itself.
  const size_t kept =
      std::max<size_t>(std::ranges::count(needs, Need::kHigh), GroupTable::kMaxWanted);
  const size_t excess = groups.size() - std::min(groups.size(), kept);
  if (std::exchange(left_out_, excess) != excess)
    tables_.counters.add(Count::kGroupsRefused, excess);
  if (excess == 0) return;

  // Among equals, those that are joined keep their places.
  const auto& joined = tables_.control.groups().entries();
  std::vector<std::tuple<Need, bool, size_t, IpAddress>> ranked;
  for (size_t index = 0; index < groups.size(); ++index) {
    const auto entry = joined.find(mgid_for(groups[index], tables_.control.pkey()));
    ranked.emplace_back(needs[index], entry == joined.end() || !entry->second.is_wanted, index,
                        groups[index]);
  }
  std::ranges::sort(ranked);
  groups.resize(kept);
  for (size_t index = 0; index < kept; ++index) groups[index] = std::get<IpAddress>(ranked[index]);
}

}  // namespace ipoib
