// The groups of 224.0.0.0/24 that guests may listen to. A listener need not report them, so an
// Ethernet switch floods them all (RFC 4541 2.1.2). To join all would take a quarter of a small
// fabric's multicast LIDs for each partition. So we join those of the well-known protocols, and any
// other for as long as someone sends to it, which has given it a multicast LID already.
//
// A sender of ours tells the others with a notice: an ARP probe for the group's address, which
// hosts ignore.
#pragma once

#include "netif/neighbour/announcer.h"

namespace ipoib {

class LocalGroups {
 public:
  static constexpr Duration kNoticeInterval = 10s;
  static constexpr Duration kLife = 5min;

  LocalGroups(const Endpoint& host, Announcer& announcer) : host_(host), announcer_(announcer) {}

  // Both ignore any other address, for which the first is false.
  bool note_sent(const IpAddress& destination, TimePoint now);
  void handle_notice(const IpAddress& group, TimePoint now);
  // With each group's next packet, for a peer that has started afresh.
  void repeat_notices();

  // True if groups() has changed since the last call.
  bool poll(TimePoint now);
  TimePoint next_deadline() const { return timer_.deadline(); }
  std::vector<IpAddress> groups() const;

 private:
  struct Use {
    TimePoint expires_at{};
    TimePoint notice_due_at{};
  };

  // Null unless it is a group of the block that is not well known.
  Use* renew(const IpAddress& group, TimePoint now);

  const Endpoint& host_;
  Announcer& announcer_;
  std::map<IpAddress, Use> in_use_;
  bool has_changed_ = false;
  Timer timer_;
};

}  // namespace ipoib
