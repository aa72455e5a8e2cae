#include "datapath/hca/verbs/kernel_watch.h"

#include <linux/rtnetlink.h>
#include <net/if_arp.h>

#include <cerrno>

#include "datapath/base/log.h"

namespace ipoib::verbs {
namespace {

// By how many rejoins are owed.
constexpr std::array<Duration, 3> kPauses = {KernelWatch::kRejoinPause, 1s, 250ms};
// Until the kernel counts us again it may leave our groups, so we ask often. That costs the SA
// nothing.
constexpr Duration kAskPause = 10ms;
constexpr unsigned kAsks = 300;

}  // namespace

KernelWatch::KernelWatch(Poller& poller, ThreadWorker& worker, Guid port)
    : worker_(worker),
      port_(port),
      link_notices_(kernel_access().open_notices()),
      memberships_(poller, worker,
                   [this](const Gid& mgid, bool is_joined) { handle_report(mgid, is_joined); }) {
  poller.watch(link_notices_.get(), EPOLLIN, [this](uint32_t /*events*/) { read_link_notice(); });
}

void KernelWatch::note_request(const MemberRecord& request) {
  Group& group = groups_[request.mgid];
  const bool is_send_only = (request.join_state & join_state::kFull) == 0;
  if (group.terms.is_send_only != is_send_only) group = {{is_send_only}};
}

void KernelWatch::note_answer(const MemberRecord& answer) {
  const auto found = groups_.find(answer.mgid);
  if (found == groups_.end() || answer.join_state == 0) return;
  Group& group = found->second;
  group.is_joined = true;
  group.terms.qkey = answer.qkey;
  have_counted(answer.mgid, group);
  has_news_ = true;
}

void KernelWatch::forget(const Gid& mgid) {
  if (groups_.erase(mgid) == 0) return;
  memberships_.leave(mgid);
  has_news_ = true;
}

// One that is down will do, if another daemon's memberships keep the kernel in the partition.
void KernelWatch::have_counted(const Gid& mgid, const Group& group) {
  const auto usable = std::ranges::find_if(interfaces_, [&](const KernelInterface& interface) {
    return interface.index != 0 && interface.is_in_partition_of(mgid);
  });
  if (group.is_joined && usable != interfaces_.end())
    memberships_.join(mgid, group.terms, usable->index);
}

void KernelWatch::handle_report(const Gid& mgid, bool is_counted) {
  const auto found = groups_.find(mgid);
  if (found == groups_.end()) return;
  if (std::exchange(found->second.is_counted, is_counted) && !is_counted) {
    rejoins_owed_ = 2;
    asks_left_ = kAsks;
  }
  has_news_ = true;
}

void KernelWatch::read_link_notice() {
  // The kernel sends one notice a datagram, and its start is all that we need.
  struct {
    nlmsghdr header;
    ifinfomsg link;
  } notice{};
  const ssize_t size = ::recv(link_notices_.get(), &notice, sizeof notice, 0);
  const bool lost_some = size < 0 && errno == ENOBUFS;
  if (!lost_some && (size != sizeof notice || notice.link.ifi_type != ARPHRD_INFINIBAND)) return;
  is_look_due_ = has_news_ = true;
  rejoins_owed_ = 2;
  asks_left_ = kAsks;
}

void KernelWatch::advance(TimePoint now) {
  if (now >= rejoin_at_) {
    rejoin_at_ = kNever;
    if (rejoins_owed_ > 0) {
      --rejoins_owed_;
    } else if (!std::exchange(has_told_of_rejoins_, true)) {
      log::info(
          "joining our groups again every {} s, since the kernel's IPoIB on this port may leave "
          "them; to end that, load rdma_ucm and start the daemon in that interface's namespace",
          kRejoinPause / 1s);
    }
    is_rejoin_due_ = has_news_ = true;
    // A shortage may have hidden the interfaces.
    is_look_due_ |= std::ranges::count(interfaces_, KernelInterface{}) != 0;
  }
  if (std::exchange(has_news_, false)) schedule_rejoin(now);
  ask_again(now);
  if (!is_look_due_ || is_looking_) return;
  is_look_due_ = false;
  is_looking_ = true;
  const auto found = std::make_shared<std::vector<KernelInterface>>();
  worker_.submit([found, port = port_] { *found = kernel_access().find(port); },
                 [this, found] { handle_findings(std::move(*found)); });
}

TimePoint KernelWatch::deadline() const {
  return is_rejoin_due_ || has_news_ || (is_look_due_ && !is_looking_)
             ? kAtOnce
             : std::min(rejoin_at_, ask_at_);
}

void KernelWatch::handle_findings(std::vector<KernelInterface> found) {
  is_looking_ = false;
  has_news_ = true;
  interfaces_ = std::move(found);
  for (const auto& [mgid, group] : groups_) have_counted(mgid, group);
}

void KernelWatch::ask_again(TimePoint now) {
  if (asks_left_ == 0 || (ask_at_ != kNever && now < ask_at_)) return;
  --asks_left_;
  // One group shows whether the kernel is ready.
  const bool is_ready =
      std::ranges::any_of(groups_, [](const auto& entry) { return entry.second.is_counted; });
  bool has_asked = false;
  for (const auto& [mgid, group] : groups_) {
    if (!group.is_joined || group.is_counted || (has_asked && !is_ready)) continue;
    have_counted(mgid, group);
    has_asked = true;
  }
  if (!has_asked) asks_left_ = 0;
  ask_at_ = asks_left_ != 0 ? now + kAskPause : kNever;
}

void KernelWatch::schedule_rejoin(TimePoint now) {
  const auto uncounted = std::ranges::find_if(groups_, [](const auto& entry) {
    return entry.second.is_joined && !entry.second.is_counted;
  });
  if (uncounted == groups_.end()) rejoins_owed_ = 0;
  const bool is_at_risk =
      rejoins_owed_ > 0 || (uncounted != groups_.end() && may_need(interfaces_, uncounted->first));
  rejoin_at_ = is_at_risk ? std::min(rejoin_at_, now + kPauses[rejoins_owed_]) : kNever;
}

}  // namespace ipoib::verbs
