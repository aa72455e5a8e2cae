// The local ends of the link. IPoIB carries no next hop, so each local MAC needs a UD queue pair
// of its own. The first endpoint is the host. Any other source MAC becomes a guest: a VM, a
// container or a router behind a bridge or a macvlan. To the fabric each is a plain IPoIB host.
//
// Every queue is told of each endpoint that has its queue pair.
#pragma once

#include <set>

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
  // Its first QPN, by which the link knows it for good. Zero while the adapter makes its queue
  // pair.
  Qpn id{};
  LinkAddress address{};
  // The longest IP packet that may be delivered to it.
  size_t mtu = kConnectedMtu;
  // That of its bridge port, when the bridge last knew the port.
  size_t port_mtu = kConnectedMtu;
  // Whether its addresses and groups have to be learnt from its traffic.
  bool is_snooped = true;
  TimePoint heard_at{};
  SnoopedAddresses addresses{};

  bool has_queue_pair() const { return id != Qpn{}; }
};

class Endpoints {
 public:
  // A guest keeps its QPN however long it is silent, unless the table is full. Then a newcomer
  // takes over from one that has been silent for this long, by when no peer still trusts it.
  static constexpr Duration kSilenceBeforeReuse = 2min;

  Endpoints(Qpn host, size_t guest_limit, HopTable& hops, QueueSet& queues, Counters& counters);

  Endpoint& host() { return host_; }
  const Endpoint& host() const { return host_; }
  std::list<Endpoint>& guests() { return guests_; }
  const std::list<Endpoint>& guests() const { return guests_; }

  Endpoint* find(const Mac& mac) { return mac == host_.mac ? &host_ : find_in(by_mac_, mac); }
  // An ID that an endpoint has had always finds one.
  Endpoint* find(Qpn id) { return find_in(by_id_, id); }
  // The endpoint that has this MAC here, or that other machines' guests know by it.
  const Endpoint* find_by_any_name(const Mac& mac);

  // Makes a guest, which may have to wait for its queue pair. False if there is no room.
  bool admit(const Mac& mac, TimePoint now);
  // For the guest that has waited longest. With nothing, that guest is refused.
  void assign_queue_pair(std::optional<Qpn> qpn, TimePoint now);
  void change_qpn(Endpoint& endpoint, Qpn qpn);
  // Tells the queues of it again, and so has its source addresses reported afresh.
  void publish(const Endpoint& endpoint);

  void set_port(const Gid& gid, bool accepts_rc);
  void set_host(const HostState& state);
  void set_host_snooped(bool is_snooped);
  // Of the bridge port that leads to the MAC, or nothing once the bridge has forgotten it.
  void set_port_mtu(const Mac& mac, std::optional<size_t> mtu);

  size_t guest_limit() const { return guest_limit_; }
  bool are_bridged() const { return are_bridged_; }
  // The longest IP packet that reaches everyone.
  size_t smallest_mtu() const;

 private:
  template <typename Map, typename Key>
  static Endpoint* find_in(const Map& map, const Key& key) {
    const auto found = map.find(key);
    return found != map.end() ? found->second : nullptr;
  }

  Endpoint* make_room(TimePoint now);
  void index_address(Endpoint& endpoint);
  void invalidate_hops_to(const Endpoint& endpoint);
  void update_mtu(Endpoint& guest);

  size_t guest_limit_;
  HopTable& hops_;
  QueueSet& queues_;
  Counters& counters_;
  Endpoint host_;
  std::list<Endpoint> guests_;
  std::unordered_map<Mac, Endpoint*, MemberHash> by_mac_;
  std::unordered_map<Mac, Endpoint*, MemberHash> by_peer_mac_;
  std::unordered_map<Qpn, Endpoint*> by_id_;
  std::deque<std::list<Endpoint>::iterator> awaiting_queue_pairs_;
  // After the adapter has refused a queue pair.
  TimePoint next_attempt_at_{};

  size_t guest_mtu_ = kConnectedMtu;
  bool are_bridged_ = false;
  // The host side bounds these.
  std::unordered_map<Mac, size_t, MemberHash> port_mtus_;
  std::multiset<size_t> sorted_port_mtus_;
};

}  // namespace ipoib
