// Keeps our memberships beside the kernel's IPoIB.
//
// The SA keeps one membership a port, and the kernel leaves every group for which it counts no user
// of its own, even one that it has merely sent to. So we have it count us. Where that cannot be
// done, as for an interface in another network namespace, we join again from time to time.
#pragma once

#include "datapath/hca/verbs/kernel_interfaces.h"
#include "datapath/hca/verbs/kernel_memberships.h"
#include "datapath/wire/sa_messages.h"

namespace ipoib::verbs {

class KernelWatch : public NonMovable {
 public:
  // While a kernel interface is up, and some group of ours is not counted.
  static constexpr Duration kRejoinPause = 5s;

  KernelWatch(Poller& poller, ThreadWorker& worker, Guid port);

  // Our own requests to the SA, and the records that it has answered with.
  void note_request(const MemberRecord& request);
  void note_answer(const MemberRecord& answer);
  void forget(const Gid& mgid);

  void advance(TimePoint now);
  TimePoint deadline() const;
  bool take_rejoin_due() { return std::exchange(is_rejoin_due_, false); }

 private:
  struct Group {
    KernelMemberships::Terms terms{};
    // By the SA, to our own request.
    bool is_joined = false;
    bool is_counted = false;
  };

  void read_link_notice();
  void handle_findings(std::vector<KernelInterface> found);
  void handle_report(const Gid& mgid, bool is_counted);
  void have_counted(const Gid& mgid, const Group& group);
  void schedule_rejoin(TimePoint now);
  void ask_again(TimePoint now);

  Worker& worker_;
  Guid port_;
  FileDescriptor link_notices_;
  KernelMemberships memberships_;
  // The group table bounds it.
  std::map<Gid, Group> groups_;
  std::vector<KernelInterface> interfaces_;

  bool is_look_due_ = true;
  bool is_looking_ = false;
  bool has_news_ = false;
  // The kernel leaves its groups a little after a change that we see, so we join again twice.
  unsigned rejoins_owed_ = 0;
  TimePoint rejoin_at_ = kNever;
  bool is_rejoin_due_ = false;
  // After such a change the kernel can count nobody until it is in the broadcast group again.
  unsigned asks_left_ = 0;
  TimePoint ask_at_ = kNever;
  bool has_told_of_rejoins_ = false;
};

}  // namespace ipoib::verbs
