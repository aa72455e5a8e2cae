// The local ends of the link. IPoIB carries no next hop, so each local MAC needs a UD queue pair
// of its own. The first endpoint is the host. Any other source MAC becomes a guest: a VM, a
// container or a router behind a bridge or a macvlan. To the fabric each is a plain IPoIB host.
//
// Every queue is told of each endpoint that has its queue pair.
#pragma once

#include <set>

#include "datapath/guest_channels.h"
#include "netif/host/host_control.h"
#include "netif/neighbour/hop_table.h"

namespace ipoib {

// What GuestAddresses knows of an endpoint.
struct SnoopedAddresses {
  // Those that it has answered for. The newest is last.
  std::vector<IpAddress> confirmed{};
  // Those that it was asked about since `round_began_at`, with no answer.
  std::vector<IpAddress> asked{};
  // Those that it was asked about in a peer's name since then.
  std::vector<IpAddress> asked_for_peer{};
  TimePoint round_began_at{};
};

struct Endpoint {
  Mac mac{};
  // The link's lasting name for it: the host's first QPN, or a guest's place in the table.
  Qpn id{};
  // The queue that has its queue pair.
  unsigned queue = kHomeQueue;
  // The QPN is zero while the adapter makes its queue pair.
  LinkAddress address{};
  // The longest IP packet that may be delivered to it.
  size_t mtu = kConnectedMtu;
  // That of its bridge port, when the bridge last knew the port.
  size_t port_mtu = kConnectedMtu;
  // Whether its addresses and groups have to be learnt from its traffic.
  bool is_snooped = true;
  TimePoint heard_at{};
  // When the host removed the guest's device or bridge port.
  std::optional<TimePoint> gone_at{};
  SnoopedAddresses addresses{};

  bool has_queue_pair() const { return address.id.qpn != Qpn{}; }
};

class Endpoints {
 public:
  // A guest that has gone may only have restarted its interface, so its place is kept for this
  // long, unless the table is full.
  static constexpr Duration kGracePeriod = 10s;
  // Any other keeps its QPN however long it is silent, unless the table is full. Then a newcomer
  // takes the place of one that has been silent for this long.
  static constexpr Duration kSilenceBeforeReuse = 2min;

  struct Config {
    Qpn host{};
    size_t guest_limit = 0;
    // Guests are spread over so many queues, from the first.
    unsigned queues = 1;
  };

  Endpoints(const Config& config, HopTable& hops, QueueSet& queues, Counters& counters);

  Endpoint& host() { return host_; }
  const Endpoint& host() const { return host_; }
  // Without those that have gone.
  std::list<Endpoint>& guests() { return guests_; }
  const std::list<Endpoint>& guests() const { return guests_; }
  size_t guest_limit() const { return config_.guest_limit; }

  Endpoint* find(const Mac& mac) { return mac == host_.mac ? &host_ : find_in(by_mac_, mac); }
  // An ID that the queues have been told of always finds one.
  Endpoint* find(Qpn id) { return id == host_.id ? &host_ : &*places_.at(place_of(id)); }
  // The endpoint that has this MAC here, or that other machines' guests know by it.
  const Endpoint* find_by_any_name(const Mac& mac);

  // Makes a guest, which then waits for its queue pair. It still has the addresses of the last
  // guest in its place. Null if there is no room.
  Endpoint* admit(const Mac& mac, TimePoint now);
  void set_qpn(Endpoint& endpoint, Qpn qpn);
  // The adapter has no queue pair for a guest in a new place.
  void refuse(Endpoint& guest, TimePoint now);
  void note_heard(Endpoint& endpoint, TimePoint now);
  // It works as before until its place is taken.
  void note_gone(Endpoint& guest, TimePoint now);
  // Tells the queues of it again, and so has its source addresses reported afresh.
  void publish(const Endpoint& endpoint);

  void set_port(const Gid& gid, bool accepts_rc);
  void set_host(const HostState& state);
  void set_host_snooped(bool is_snooped);
  // Of the port that leads to the MAC, or nothing once there is none.
  void set_port_mtu(const Mac& mac, std::optional<size_t> mtu);

  bool are_bridged() const { return are_bridged_; }
  // The longest IP packet that reaches everyone.
  size_t smallest_mtu() const;

 private:
  template <typename Map, typename Key>
  static Endpoint* find_in(const Map& map, const Key& key) {
    const auto found = map.find(key);
    return found != map.end() ? found->second : nullptr;
  }

  using List = std::list<Endpoint>;

  Endpoint* add_place(TimePoint now);
  Endpoint* find_silent_guest(TimePoint now);
  void vacate(Endpoint& guest);
  void bring_back(Endpoint& guest);
  EndpointUpdate describe(const Endpoint& endpoint) const;
  void invalidate_hops_to(const Endpoint& endpoint);
  void update_mtu(Endpoint& guest);

  Config config_;
  HopTable& hops_;
  QueueSet& queues_;
  Counters& counters_;
  Endpoint host_;
  List guests_;
  // The one that went first is first.
  List gone_;
  std::vector<List::iterator> places_;
  // Those of `places_` for which the adapter has refused a queue pair.
  std::vector<uint32_t> unused_places_;
  std::unordered_map<Mac, Endpoint*, MemberHash> by_mac_;
  std::unordered_map<Mac, Endpoint*, MemberHash> by_peer_mac_;
  // After the adapter has refused a queue pair.
  TimePoint next_attempt_at_{};
  // No guest can have been silent for long enough before this.
  TimePoint next_eviction_at_{};

  size_t guest_mtu_ = kConnectedMtu;
  bool are_bridged_ = false;
  // The host side bounds these.
  std::unordered_map<Mac, size_t, MemberHash> port_mtus_;
  std::multiset<size_t> sorted_port_mtus_;
};

}  // namespace ipoib
