// The multicast groups that guests listen to. InfiniBand delivers a group only to ports that have
// joined it, so we do what a snooping switch with a querier does (RFC 4541). The queries go to the
// host's side only.
#pragma once

#include <map>

#include "datapath/wire/membership.h"
#include "netif/message/queue_set.h"

namespace ipoib {

class GroupSnooper {
 public:
  // Past this, further groups are counted and not joined.
  static constexpr size_t kMaxGroups = 4096;
  static constexpr Duration kMembershipLife = kRobustness * kQueryInterval + 10s;

  GroupSnooper(QueueSet& queues, Counters& counters) : queues_(queues), counters_(counters) {}

  void handle_report(Qpn reporter, Bytes packet, const IpHeader& header, TimePoint now);
  // A guest that is deleted sends no leave. The others are asked about the groups that it was the
  // last to report.
  void note_gone(Qpn reporter, TimePoint now);
  // Asks one guest about all groups. The others' answers would cost more with each new guest.
  void ask_guest(const Mac& guest, TimePoint now);
  // Asks about all groups soon, and from then on at the usual interval.
  void ask_everyone(TimePoint now);
  void stop_asking() { next_query_at_ = kNever; }

  // True if it sent a query.
  bool poll(TimePoint now);
  TimePoint next_deadline() const { return std::min(next_query_at_, timer_.deadline()); }

  // Whether groups() has changed since the last call.
  bool consume_change() { return std::exchange(has_changed_, false); }
  std::vector<IpAddress> groups() const;
  // Whether a group that is not among these has a listener, who has not left since.
  bool has_listener_beyond(std::vector<IpAddress> groups) const;
  void forget_all();
  std::optional<Qpn> last_reporter(const IpAddress& group) const;

 private:
  struct Membership {
    TimePoint expires_at{};
    Qpn last_reporter{};
    // After a leave, how often we will yet ask whether anyone remains.
    unsigned queries_left = 0;
    bool is_leaving = false;
  };

  // True if it asked about any.
  bool review_memberships(TimePoint now);
  void start_leaving(Membership& membership, TimePoint now);
  void query(const IpAddress& group, const Mac& to = kBroadcastMac);

  QueueSet& queues_;
  Counters& counters_;
  std::map<IpAddress, Membership> memberships_;
  bool has_changed_ = false;
  TimePoint queried_at_{};
  TimePoint next_query_at_ = kNever;
  Timer timer_;
};

}  // namespace ipoib
