#include "netif/bridge/group_snooper.h"

#include "netif/host/synthetic_macs.h"

namespace ipoib {
namespace {

// A listener may take all of the time that a query gives it, and its timers are coarse.
constexpr Duration kQueryPause = kQueryResponseTime + 250ms;

}  // namespace

void GroupSnooper::handle_report(Qpn reporter, Bytes packet, const IpHeader& header,
                                 TimePoint now) {
  for (const auto& [group, has_listener] : parse_membership_report(packet, header)) {
    const auto known = memberships_.find(group);
    if (!has_listener) {
      if (known != memberships_.end()) start_leaving(known->second, now);
      continue;
    }
    if (known == memberships_.end() && memberships_.size() == kMaxGroups) {
      counters_.add(Count::kGroupsRefused);
      continue;
    }
    has_changed_ |= known == memberships_.end();
    memberships_[group] = {now + kMembershipLife, reporter};
    timer_.schedule(now + kMembershipLife);
  }
}

std::optional<Qpn> GroupSnooper::last_reporter(const IpAddress& group) const {
  const auto found = memberships_.find(group);
  return found != memberships_.end() ? std::optional(found->second.last_reporter) : std::nullopt;
}

void GroupSnooper::start_leaving(Membership& membership, TimePoint now) {
  if (membership.is_leaving) return;
  membership = {.expires_at = now, .queries_left = kRobustness, .is_leaving = true};
  timer_.schedule(now);
}

void GroupSnooper::note_gone(Qpn reporter, TimePoint now) {
  for (auto& [group, membership] : memberships_) {
    if (membership.last_reporter == reporter) start_leaving(membership, now);
  }
}

void GroupSnooper::ask_guest(const Mac& guest, TimePoint now) {
  if (next_query_at_ == kNever) return ask_everyone(now);
  query(IpAddress{}, guest);
  query(IpAddress::v6({}), guest);
}

void GroupSnooper::ask_everyone(TimePoint now) {
  next_query_at_ = std::min(next_query_at_, std::max(now, queried_at_ + kQueryPause));
}

bool GroupSnooper::poll(TimePoint now) {
  const bool has_asked = timer_.fire(now) && review_memberships(now);
  if (now < next_query_at_) return has_asked;
  queried_at_ = now;
  next_query_at_ = now + kQueryInterval;
  query(IpAddress{});
  query(IpAddress::v6({}));
  return true;
}

bool GroupSnooper::review_memberships(TimePoint now) {
  has_changed_ |= std::erase_if(memberships_, [now](const auto& entry) {
                    return now >= entry.second.expires_at && entry.second.queries_left == 0;
                  }) > 0;
  bool has_asked = false;
  for (auto& [group, membership] : memberships_) {
    if (now >= membership.expires_at) {
      --membership.queries_left;
      membership.expires_at = now + kQueryPause;
      query(group);
      has_asked = true;
    }
    timer_.schedule(membership.expires_at);
  }
  return has_asked;
}

void GroupSnooper::query(const IpAddress& group, const Mac& to) {
  std::array<uint8_t, EthernetHeader::kSize + kLargestQuery> frame;
  // A Linux bridge snoops no broadcast. It would otherwise take us for its querier, silence its
  // own, and start to filter groups where it had none.
  EthernetHeader{to, kLinkMac, group.is_v6() ? EtherType::kIpv6 : EtherType::kIpv4}.write(frame);
  const size_t size =
      write_membership_query(MutableBytes(frame).subspan(EthernetHeader::kSize), group);
  queues_.tell_host(Bytes(frame).first(EthernetHeader::kSize + size));
}

std::vector<IpAddress> GroupSnooper::groups() const {
  std::vector<IpAddress> all;
  all.reserve(memberships_.size());
  for (const auto& [group, membership] : memberships_) all.push_back(group);
  return all;
}

bool GroupSnooper::has_listener_beyond(std::vector<IpAddress> groups) const {
  std::ranges::sort(groups);
  return std::ranges::any_of(memberships_, [&groups](const auto& entry) {
    return !entry.second.is_leaving && !std::ranges::binary_search(groups, entry.first);
  });
}

void GroupSnooper::forget_all() {
  has_changed_ |= !memberships_.empty();
  memberships_.clear();
  stop_asking();
}

}  // namespace ipoib
