// Answers the queues' questions about next hops from the Interface's tables, and starts whatever
// probe, path query or join is missing.
#pragma once

#include "netif/control/tables.h"

namespace ipoib {

class NextHopResolver {
 public:
  // A suspect neighbour has this long to answer before its successor gets its packets.
  static constexpr Duration kSuspectWait = 250ms;

  explicit NextHopResolver(Tables& tables) : tables_(tables) {}

  void answer(unsigned queue, const HopRequest& request, TimePoint now);

 private:
  struct Query {
    const HopRequest& request;
    const Endpoint& from;
    HopTable::Entry& entry;
    TimePoint now;
    // What the answer is made from, beside the hop's own MAC.
    HopTable::Dependency destination = HopTable::kNothing;
    HopTable::Dependency neighbours = HopTable::kNothing;
    TimePoint expires_at = now + ResolvedHop::kLifetime;
  };

  ResolvedHop to_group(Query& query);
  ResolvedHop to_interface(Query& query);
  ResolvedHop to_neighbour(const Neighbour& neighbour, Query& query);
  // Nothing if the neighbour is to be sent to all the same.
  std::optional<ResolvedHop> around_suspect(const Neighbour& suspect, Query& query);
  const Neighbour* successor_for(const Neighbour& suspect, const HopSearch& search,
                                 TimePoint now) const;
  ResolvedHop to_unknown_mac(Query& query);
  ResolvedHop on_fabric(Reachability state, Drop loss, unsigned mtu_code) const;
  static bool is_time_to_probe(Query& query);

  Tables& tables_;
};

}  // namespace ipoib
