#include "cm/group_table.h"

#include <infiniband/umad_sa_mcm.h>
#include <infiniband/umad_types.h>

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib {
namespace {

using Membership = Group::Membership;

constexpr Duration kFirstRetry = 1s;
constexpr Duration kLongestRetry = 16s;

std::string explain_refusal(SaStatus status, bool is_broadcast, Pkey pkey) {
  std::string cause = "the subnet manager refused the join";
  if (status == SaStatus::kNoResources) {
    cause = "the fabric has no multicast LID left; have the subnet manager consolidate IPv6 groups";
  } else if (status == SaStatus::kTooFewComponents && is_broadcast) {
    cause = fmt::format(
        "partition {} has no broadcast group; mark it 'ipoib' in the subnet manager's partitions",
        to_string(pkey));
  } else if (status == SaStatus::kInvalidRequest) {
    cause =
        "the port may not join; check that the group's MTU and rate are not above the port's, and "
        "that the port is in the partition";
  }
  return fmt::format("{}: {}", cause, to_string(status));
}

// Empty if the port can carry the group.
std::string compare_with_port(const MemberRecord& group, const PortInfo& port) {
  if (group.mtu.code > port.mtu) {
    return fmt::format(
        "the group's MTU of {} is above the port's {}; lower it in the subnet manager",
        decode_mtu(group.mtu.code), decode_mtu(port.mtu));
  }
  if (port.rate == 0 || decode_rate(group.rate.code) <= port.rate) return {};
  return fmt::format(
      "the group's rate of {:g} Gbit/s is above the port's {:g}; lower it in the subnet manager, "
      "or see why the link is slow",
      decode_rate(group.rate.code), port.rate);
}

}  // namespace

GroupTable::~GroupTable() {
  for (const auto& [mgid, group] : groups_) {
    if (group.is_counted) fabric_.management.release_group(mgid);
  }
}

void GroupTable::start() {
  is_started_ = true;
  mark_wanted();
}

void GroupTable::stop() {
  is_started_ = false;
  for (auto& [mgid, group] : groups_) group.sent_at.reset();
  mark_wanted();
}

void GroupTable::forget_all() {
  is_started_ = false;
  for (auto& [mgid, group] : groups_) {
    release(mgid, group);
    if (group.is_counted) fabric_.management.release_group(mgid);
  }
  groups_.clear();
}

void GroupTable::rejoin_all() {
  send_only_state_ = join_state::kSendOnlyFull;
  for (auto& [mgid, group] : groups_) {
    // A join in flight has the old broadcast group's terms, and may be answered by the old SA.
    if (group.is_counted) group.query = {};
    group.is_stale = true;
    group.retry_at = kAtOnce;
  }
  timer_.schedule(kAtOnce);
}

void GroupTable::renew_memberships() {
  for (auto& [mgid, group] : groups_) group.is_stale |= group.membership != Membership::kNone;
  timer_.schedule(kAtOnce);
}

void GroupTable::set_host_groups(std::vector<IpAddress> addresses) {
  if (addresses.size() > kMaxWanted) {
    // Those that are joined keep their places.
    std::array<std::vector<IpAddress>, 2> old_and_new;
    for (const IpAddress& address : addresses) {
      const auto known = groups_.find(mgid_of(address));
      old_and_new[known != groups_.end() && known->second.is_wanted ? 0 : 1].push_back(address);
    }
    std::ranges::copy(old_and_new[1], std::ranges::copy(old_and_new[0], addresses.begin()).out);
  }
  if (addresses == host_groups_) return;
  host_groups_ = std::move(addresses);
  if (host_groups_.size() > kMaxWanted) {
    fabric_.counters.add(Count::kGroupsRefused, host_groups_.size() - kMaxWanted);
    log::warning("the host is in {} multicast groups, and only {} are joined", host_groups_.size(),
                 kMaxWanted);
  }
  mark_wanted();
}

Group* GroupTable::find_or_add(const IpAddress& address) {
  const Gid mgid = mgid_of(address);
  if (groups_.size() >= kMaxGroups && !groups_.contains(mgid)) return nullptr;
  return &groups_.try_emplace(mgid, Group{.address = address}).first->second;
}

void GroupTable::mark_wanted() {
  timer_.schedule(kAtOnce);
  for (auto& [mgid, group] : groups_) group.is_wanted = false;
  if (!is_started_) return;
  // These may take the table past its limit for as long as the leaves before them take.
  const auto want = [this](const IpAddress& address) {
    groups_.try_emplace(mgid_of(address), Group{.address = address}).first->second.is_wanted = true;
  };
  for (const IpAddress& address : {kIpv4Broadcast, kAllHosts, kAllNodes}) want(address);
  std::ranges::for_each(std::span(host_groups_).first(std::min(host_groups_.size(), kMaxWanted)),
                        want);
}

const Group* GroupTable::resolve(const IpAddress& address, TimePoint now) {
  Group* group = find_or_add(address);
  if (group == nullptr) return nullptr;
  if (!std::exchange(group->sent_at, now) && !group->is_wanted) {
    limit_send_only();
    timer_.schedule(kAtOnce);
  }
  return group;
}

void GroupTable::limit_send_only() {
  size_t count = 0;
  Group* oldest = nullptr;
  for (auto& [mgid, group] : groups_) {
    if (group.is_wanted || !group.sent_at) continue;
    ++count;
    // One that is still being joined has packets waiting.
    if (group.state() == Reachability::kResolving) continue;
    if (oldest == nullptr || group.sent_at < oldest->sent_at) oldest = &group;
  }
  if (count > kMaxSendOnly && oldest != nullptr) oldest->sent_at.reset();
}

const Group* GroupTable::broadcast() const {
  const auto found = groups_.find(mgid_of(kIpv4Broadcast));
  return is_started_ && found != groups_.end() ? &found->second : nullptr;
}

void GroupTable::poll(TimePoint now) {
  if (!timer_.fire(now)) return;
  for (auto entry = groups_.begin(); entry != groups_.end();) {
    entry = step(entry->first, entry->second, now) ? std::next(entry) : groups_.erase(entry);
  }
}

bool GroupTable::step(const Gid& mgid, Group& group, TimePoint now) {
  if (group.query.is_pending() || group.membership == Membership::kAttaching) return true;
  if (group.sent_at && now >= *group.sent_at + kSendOnlyLife) group.sent_at.reset();
  if (group.sent_at) timer_.schedule(*group.sent_at + kSendOnlyLife);

  const bool is_needed = group.is_wanted || group.sent_at;
  if (!is_needed || (group.membership == Membership::kAttached && !group.is_wanted)) {
    leave(mgid, group);
    if (group.query.is_pending() || !is_needed) return group.query.is_pending();
  }
  const Membership goal = group.is_wanted ? Membership::kAttached : Membership::kSendOnly;
  const bool is_joined = group.membership == goal && !group.is_stale;
  const Group* first = broadcast();
  if (is_joined || first == nullptr ||
      (first != &group && (first->membership == Membership::kNone || first->is_stale))) {
    return true;
  }
  if (now >= group.retry_at) {
    join(mgid, group);
  } else {
    timer_.schedule(group.retry_at);
  }
  return true;
}

void GroupTable::join(const Gid& mgid, Group& group) {
  if (!std::exchange(group.is_counted, true)) fabric_.management.hold_group(mgid);
  const uint8_t state = group.is_wanted ? join_state::kFull : send_only_state_;
  const LocalPort& port = fabric_.port;
  const SaMessage request = &group == broadcast() || group.joins_on_any_terms
                                ? broadcast_join(port.info.gid, mgid, port.pkey.pkey)
                                : group_join(broadcast()->record, port.info.gid, mgid, state);
  group.query = sa_.ask(request, [this, mgid, &group, state](const auto& reply, TimePoint now) {
    handle_join_reply(mgid, group, state, reply, now);
  });
}

void GroupTable::handle_join_reply(const Gid& mgid, Group& group, uint8_t asked_state,
                                   const std::optional<SaMessage>& reply, TimePoint now) {
  timer_.schedule(kAtOnce);
  const bool is_second_try = std::exchange(group.joins_on_any_terms, false);
  if (!reply) {
    // Silence says nothing about the group, so one that worked stays in use.
    return conclude(mgid, group, "the subnet manager does not answer; check that one is running",
                    now);
  }
  if (reply->status == SaStatus::kInvalidRequest && !is_second_try) {
    if (is_broadcast_mgid(mgid)) return investigate(mgid, group);
    // A host that hears late of a new SA may create a group there on the old broadcast group's
    // terms.
    group.joins_on_any_terms = asked_state == join_state::kFull;
    if (asked_state != join_state::kFull) send_only_state_ = join_state::kFull;
    return;
  }
  std::string problem =
      reply->status == SaStatus::kSuccess
          ? adopt(mgid, group, std::get<MemberRecord>(reply->record))
          : explain_refusal(is_second_try ? SaStatus::kInvalidRequest : reply->status,
                            is_broadcast_mgid(mgid), fabric_.port.pkey.pkey);
  if (problem.empty()) group.is_stale = false;
  if (group.membership == Membership::kAttaching) return;
  if (!problem.empty()) release(mgid, group);
  conclude(mgid, group, std::move(problem), now);
}

// The SA gives one status for several causes, and the group's own record tells them apart.
void GroupTable::investigate(const Gid& mgid, Group& group) {
  release(mgid, group);
  const SaMessage question{.method = UMAD_METHOD_GET,
                           .components = UMAD_SA_MCM_COMP_MASK_MGID,
                           .record = MemberRecord{.mgid = mgid}};
  group.query = sa_.ask(question, [this, mgid, &group](const auto& reply, TimePoint now) {
    std::string problem;
    if (reply && reply->status == SaStatus::kSuccess) {
      problem = compare_with_port(std::get<MemberRecord>(reply->record), fabric_.port.info);
    }
    if (problem.empty())
      problem = explain_refusal(SaStatus::kInvalidRequest, true, fabric_.port.pkey.pkey);
    conclude(mgid, group, std::move(problem), now);
  });
}

void GroupTable::conclude(const Gid& mgid, Group& group, std::string problem, TimePoint now) {
  timer_.schedule(kAtOnce);
  group.problem = std::move(problem);
  if (group.problem.empty()) {
    group.failures = 0;
    return;
  }
  fabric_.observer.destination_changed(mgid);
  group.retry_at = now + backoff(++group.failures, kFirstRetry, kLongestRetry);
  fabric_.counters.add(group.is_wanted ? Count::kJoinFailures : Count::kSendOnlyJoinFailures);
  if (group.is_wanted && group.failures == 1) {
    log::warning("cannot join {} ({}): {}", to_string(group.address), to_string(mgid),
                 group.problem);
  }
}

// Returns what is wrong, if anything.
std::string GroupTable::adopt(const Gid& mgid, Group& group, const MemberRecord& record) {
  if (record.mgid != mgid || !is_multicast(record.mlid) || decode_mtu(record.mtu.code) == 0) {
    return "the subnet manager gave an impossible MGID, MLID or MTU";
  }
  if (record.mtu.code > fabric_.port.info.mtu) return compare_with_port(record, fabric_.port.info);
  if (is_broadcast_mgid(mgid)) fabric_.observer.set_qkey(record.qkey);
  const PortInfo& port = fabric_.port.info;
  if (vector_for(group.record, port) != vector_for(record, port)) release(mgid, group);
  if (std::exchange(group.record, record) != record || group.membership == Membership::kNone) {
    fabric_.observer.destination_changed(mgid);
  }
  if (group.membership == Membership::kAttached) return {};
  group.membership = Membership::kSendOnly;
  if (group.is_wanted && (record.join_state & join_state::kFull) != 0) attach(mgid, group);
  return {};
}

void GroupTable::attach(const Gid& mgid, Group& group) {
  group.membership = Membership::kAttaching;
  group.attachment_serial = ++attachments_;
  fabric_.observer.attach({mgid, group.record.mlid, group.attachment_serial});
}

void GroupTable::attach_again() {
  for (auto& [mgid, group] : groups_) {
    if (group.membership < Membership::kAttaching) continue;
    // A join in flight would find a state that it does not expect. It is repeated afterwards.
    group.query = {};
    attach(mgid, group);
  }
}

void GroupTable::finish_attachment(const AttachmentOutcome& outcome, TimePoint now) {
  const auto found = groups_.find(outcome.request.mgid);
  if (found == groups_.end()) return;
  auto& [mgid, group] = *found;
  if (group.membership != Membership::kAttaching ||
      group.attachment_serial != outcome.request.serial)
    return;
  group.membership = Membership::kAttached;
  std::string problem;
  if (outcome.start_error == EPERM) {
    problem = fmt::format(
        "its Q_Key {:#010x} is controlled; give the daemon CAP_NET_RAW, or have the subnet "
        "manager use a key below {:#x}",
        group.record.qkey, kControlledQkey);
  } else if (outcome.error != 0) {
    problem = fmt::format("the adapter would not attach it ({}){}", describe_errno(outcome.error),
                          is_shortage(outcome.error) ? "; leave some other groups" : "");
  }
  if (!problem.empty()) release(mgid, group);
  conclude(mgid, group, std::move(problem), now);
}

void GroupTable::leave(const Gid& mgid, Group& group) {
  release(mgid, group);
  const uint8_t state = std::exchange(group.record.join_state, 0);
  if (!std::exchange(group.is_counted, false) || !fabric_.management.release_group(mgid) ||
      state == 0) {
    return;
  }
  // Another interface of the port may join before an attempt gets through.
  const auto has_no_user = [this, mgid] {
    fabric_.management.hold_group(mgid);
    return fabric_.management.release_group(mgid);
  };
  group.query = sa_.ask(
      group_leave(fabric_.port.info.gid, mgid, state),
      [this](const auto& /*reply*/, TimePoint now) { timer_.schedule(now); }, has_no_user);
}

void GroupTable::release(const Gid& mgid, Group& group) {
  const Membership before = std::exchange(group.membership, Membership::kNone);
  if (before >= Membership::kAttaching) fabric_.observer.detach({mgid, group.record.mlid});
  fabric_.observer.destination_changed(mgid);
}

}  // namespace ipoib
