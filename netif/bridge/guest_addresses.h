// Which IP addresses each guest has, so that we can announce them as we do the host's. A guest's
// IPoIB address changes when the daemon restarts or the guest moves, and it does not know.
//
// A source address proves nothing, since the guest may be a router. So we ask the guest about each
// new one, with an ARP probe or a solicitation, and announce what it answers for.
//
// A guest may answer a probe for an address that it hides from real hosts. So where we know the
// neighbour that it is sending to, we first ask in that neighbour's name. The probe follows when
// the guest's answer passes us.
#pragma once

#include "netif/bridge/owner_search.h"
#include "netif/neighbour/host_addresses.h"
#include "netif/neighbour/neighbour_table.h"

namespace ipoib {

class GuestAddresses {
 public:
  // For each endpoint. Further addresses work, but peers learn of them only by asking.
  static constexpr size_t kMaxAddresses = 16;
  // A router is asked this many questions a round, and as many again about its ARP and ND.
  static constexpr size_t kQuestionsPerRound = 16;
  static constexpr Duration kRound = 30s;

  GuestAddresses(Endpoints& endpoints, const NeighbourTable& neighbours,
                 const HostAddresses& listed, Announcer& announcer, QueueSet& queues)
      : endpoints_(endpoints),
        neighbours_(neighbours),
        listed_(listed),
        announcer_(announcer),
        queues_(queues),
        search_(queues) {}

  // The source of an IP packet, and that of an ARP or ND message.
  void note_sent(Endpoint& from, const IpAddress& source, const Mac& next_hop, TimePoint now);
  void note_resolving(Endpoint& from, const IpAddress& source, TimePoint now);
  void note_answer(Endpoint& from, const IpAddress& address, bool is_router, TimePoint now);
  // Someone else has the address now.
  void forget(const IpAddress& address);
  void forget_all_of(Endpoint& endpoint);

  // Peers may have lost track of the endpoint, or of all. Its addresses are asked about again, and
  // announced if it still answers for them.
  void ask_again(Endpoint& endpoint);
  void ask_all_again();
  // Asks every guest, also those that have never sent us anything.
  void ask_everyone(const IpAddress& address);

  // True if it asked about any.
  bool poll(TimePoint now) { return search_.poll(now); }
  TimePoint next_deadline() const { return search_.next_deadline(); }

 private:
  // Also starts a new round when that is due.
  bool is_worth_asking(Endpoint& from, const IpAddress& source, TimePoint now);
  // Changes to an endpoint's three lists go through these, which keep `mentions_`.
  void add(Endpoint& endpoint, std::vector<IpAddress>& list, const IpAddress& address);
  void remove_first(Endpoint& endpoint, std::vector<IpAddress>& list, size_t count);
  void probe(Endpoint& from, const IpAddress& source, size_t most_questions);
  void tell_other_guests(const Endpoint& guest, const IpAddress& address, bool is_router);

  Endpoints& endpoints_;
  const NeighbourTable& neighbours_;
  const HostAddresses& listed_;
  Announcer& announcer_;
  QueueSet& queues_;
  OwnerSearch search_;
  // Each address in an endpoint's lists, with its ID, so that ARP costs the same with any number of
  // guests.
  std::set<std::pair<IpAddress, Qpn>> mentions_;
};

}  // namespace ipoib
