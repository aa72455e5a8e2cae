// The addresses that the host lists on the interface. A listed address may be hidden behind an ARP
// filter, as a load balancer's is on its real servers. So we ask the host about each, at carrier
// and when it is added, and announce those that it answers for.
#pragma once

#include <deque>

#include "netif/neighbour/announcer.h"
#include "netif/neighbour/neighbour_table.h"

namespace ipoib {

class HostAddresses {
 public:
  // The host answers each at once. Unpaced, thousands of addresses would fill its queue, and keep
  // the Interface from all other work.
  static constexpr size_t kQuestionsPerBatch = 16;
  static constexpr Duration kPauseAfterBatch = 1ms;

  // An address that is not answered for in this time is hidden.
  static constexpr Duration kLongestSilence = 30s;
  // Between questions to a host whose queue may be full, which loses nearly every answer.
  static constexpr Duration kPauseWhenBusy = 2ms;

  HostAddresses(const NeighbourTable& neighbours, Announcer& announcer, QueueSet& queues)
      : neighbours_(neighbours), announcer_(announcer), queues_(queues) {}

  void set_host(const HostState& host, TimePoint now);
  void set_carrier(bool carrier, TimePoint now);
  bool is_listed(const IpAddress& address) const { return addresses_.contains(address); }
  bool are_declared() const { return are_declared_; }

  // The one most like `target`, of those that the host answered for last time, or else of all. The
  // caller is about to ask again.
  std::optional<IpAddress> choose_source(const IpAddress& target);
  // The source of an ARP request that asks `owner` about the address.
  IpAddress asker_for(const Mac& owner, const IpAddress& address) const;
  void note_answer(const IpAddress& address, bool is_router, TimePoint now);

  // True if it asked about any.
  bool poll(bool is_host_busy, TimePoint now);
  TimePoint next_deadline() const { return due_.empty() ? timer_.deadline() : next_batch_at_; }

 private:
  struct Entry {
    TimePoint started_at{};
    TimePoint ask_at = kAtOnce;
    bool is_announced = false;
    bool was_answered_for = false;
  };

  void start_over(TimePoint now);
  void list_due_questions(bool is_host_busy, TimePoint now);

  const NeighbourTable& neighbours_;
  Announcer& announcer_;
  QueueSet& queues_;
  Mac mac_{};
  bool are_declared_ = false;
  bool has_carrier_ = false;
  std::map<IpAddress, Entry> addresses_;
  // The first address of each IPv4 subnet, with the shortest prefix that starts there.
  std::map<IpAddress, unsigned> subnets_;
  std::deque<IpAddress> due_;
  TimePoint next_batch_at_ = kAtOnce;
  Timer timer_;
};

}  // namespace ipoib
