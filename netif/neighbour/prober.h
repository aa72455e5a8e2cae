// Asks the fabric who has an address. The answer goes to the host's side, and teaches us on its
// way.
//
// A probe also tells peers where its source address is. So it waits until that address's owner has
// answered for it, as an announcement does.
#pragma once

#include <set>

#include "netif/neighbour/host_addresses.h"

namespace ipoib {

class Prober {
 public:
  // Further probes are left out, and their callers ask again.
  static constexpr size_t kMaxWaiting = 1024;
  // For the owner's answer. IPv6 has no other way to probe, so it waits out a long TAP queue.
  static constexpr Duration kIpv4Wait = 200ms;
  static constexpr Duration kIpv6Wait = 2s;

  Prober(const Endpoint& host, HostAddresses& host_addresses, Announcer& announcer,
         QueueSet& queues)
      : host_(host), host_addresses_(host_addresses), announcer_(announcer), queues_(queues) {}

  void probe(const IpAddress& target, const Endpoint& for_whom);

  void note_answer(const Endpoint& from, const IpAddress& address);

  // True if it asked an owner, or sent a probe.
  bool poll(TimePoint now);
  TimePoint next_deadline() const { return timer_.deadline(); }

 private:
  // The probes that wait for one owner's answer about one source address.
  struct Waiting {
    std::set<IpAddress> targets{};
    std::optional<TimePoint> first_asked_at{};
    TimePoint ask_at = kAtOnce;
  };
  using Source = std::pair<Mac, IpAddress>;

  void await_answer(const Source& source, const IpAddress& target);
  void probe_from_no_address(const IpAddress& target);

  const Endpoint& host_;
  HostAddresses& host_addresses_;
  Announcer& announcer_;
  QueueSet& queues_;
  std::map<Source, Waiting> waiting_;
  size_t waiting_count_ = 0;
  Timer timer_;
};

}  // namespace ipoib
