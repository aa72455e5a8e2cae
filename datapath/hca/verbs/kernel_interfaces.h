// The kernel's own IPoIB interfaces on our port.
//
// The SA keeps one membership a port, and the kernel counts only its own users. So we must not
// leave a group that it needs, and must join again after it may have left one of ours.
#pragma once

#include <set>
#include <vector>

#include "datapath/hca/adapter.h"
#include "datapath/os/thread_worker.h"

namespace ipoib::verbs {

// One that is up, or that may be up where we cannot see it.
struct KernelInterface {
  // Empty for one that we cannot see, which may be in any partition.
  Gid broadcast{};
  // What it listens to, if it is in our network namespace.
  std::set<Gid> groups{};

  bool operator==(const KernelInterface&) const = default;
};

// It can block.
std::vector<KernelInterface> find_kernel_interfaces(Guid port);
// A socket that hears of changes to them.
FileDescriptor open_link_notices();

// To see other namespaces, those two take CAP_NET_ADMIN and CAP_NET_BROADCAST. A program that has
// given those up puts calls to its helper here, before it opens an adapter.
struct KernelAccess {
  std::function<std::vector<KernelInterface>(Guid)> find;
  std::function<FileDescriptor()> open_notices;
};
KernelAccess& kernel_access();

// Whether one of them is in the group's partition. Nothing shows which groups it sends to, and
// OpenSM ends all of a port's join states with its full one, so then no group is safe to leave.
bool may_need(const std::vector<KernelInterface>& interfaces, const Gid& mgid);

class KernelWatch : public NonMovable {
 public:
  // How often we read what the kernel's interfaces listen to, while there are any.
  static constexpr Duration kLookPause = 1s;
  // The kernel also drops our membership of a group that it merely sends to, and shows no sign.
  static constexpr Duration kRejoinPause = 5s;

  KernelWatch(Poller& poller, Worker& worker, Guid port);

  void advance(TimePoint now);
  TimePoint deadline() const { return is_rejoin_due_ ? kAtOnce : std::min(look_at_, rejoin_at_); }
  bool take_rejoin_due() { return std::exchange(is_rejoin_due_, false); }

 private:
  void take_link_notices();
  void take_findings(std::vector<KernelInterface> found);

  Worker& worker_;
  Guid port_;
  FileDescriptor link_notices_;
  std::vector<KernelInterface> interfaces_;
  TimePoint now_{};
  TimePoint look_at_ = kAtOnce;
  TimePoint rejoin_at_ = kNever;
  bool is_looking_ = false;
  bool saw_notice_ = false;
  // The kernel leaves its groups a little after the change that we see, so we join again twice.
  unsigned rejoins_owed_ = 0;
  bool is_rejoin_due_ = false;
};

}  // namespace ipoib::verbs
