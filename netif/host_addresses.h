// The addresses that the host lists on the interface. A listed address may be hidden behind an ARP
// filter, as a load balancer's is on its real servers. So we ask the host about each, at carrier
// and when it is added, and announce those that it answers for.
#pragma once

#include <deque>

#include "netif/announcer.h"

namespace ipoib {

class HostAddresses {
 public:
  // The host answers each at once, and its queue must hold the answers.
  static constexpr size_t kQuestionsPerTurn = 16;

  HostAddresses(Announcer& announcer, HostPort& host, Counters& counters)
      : announcer_(announcer), host_(host), counters_(counters) {}

  void set_host(const HostState& host, TimePoint now);
  void set_carrier(bool carrier, TimePoint now);
  bool is_listed(const IpAddress& address) const { return addresses_.contains(address); }
  bool are_declared() const { return are_declared_; }

  // The one most like `target`, of those that the host answered for last time, or else of all. The
  // caller is about to ask again.
  std::optional<IpAddress> choose_source(const IpAddress& target);
  void note_answer(const IpAddress& address, bool is_router, TimePoint now);

  // True if it asked about any.
  bool poll(TimePoint now);
  TimePoint next_deadline() const { return alarm_.deadline(); }

 private:
  struct Entry {
    TimePoint started_at{};
    size_t questions = 0;
    bool is_announced = false;
    bool was_answered_for = false;
  };

  void start_over(TimePoint now);
  void list_due_questions(TimePoint now);

  Announcer& announcer_;
  HostPort& host_;
  Counters& counters_;
  Mac mac_{};
  bool are_declared_ = false;
  bool has_carrier_ = false;
  std::map<IpAddress, Entry> addresses_;
  std::deque<IpAddress> due_;
  Alarm alarm_;
};

}  // namespace ipoib
