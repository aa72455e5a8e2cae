// The local ends of the link. IPoIB carries no next hop, so each local MAC needs a UD queue pair
// of its own. The first endpoint is the host. Any other source MAC becomes a guest: a VM, a
// container or a router behind a bridge or a macvlan. To the fabric each is a plain IPoIB host.
#pragma once

#include <list>
#include <unordered_map>

#include "datapath/datapath.h"
#include "netif/host/host_port.h"
#include "netif/host/synthetic_macs.h"

namespace ipoib {

// What GuestAddresses knows of an endpoint.
struct AddressStudy {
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
  LinkAddress address{};
  // Null while the adapter makes its queue pair.
  UdChannel* channel = nullptr;
  // The longest IP packet that may be delivered to it.
  size_t mtu = kConnectedMtu;
  // That of its bridge port, when the bridge last knew the port.
  size_t port_mtu = kConnectedMtu;
  // Whether its addresses and groups have to be learnt from its traffic.
  bool is_snooped = true;
  TimePoint heard_at{};
  AddressStudy study{};
};

class Endpoints {
 public:
  // A guest keeps its QPN however long it is silent, unless the table is full. Then a newcomer
  // takes over from one that has been silent for this long, by when no peer still trusts it.
  static constexpr Duration kSilenceBeforeReuse = 2min;

  Endpoints(Datapath& datapath, HostPort& port, Counters& counters);

  Endpoint& host() { return host_; }
  const Endpoint& host() const { return host_; }
  std::list<Endpoint>& guests() { return guests_; }
  const std::list<Endpoint>& guests() const { return guests_; }

  Endpoint* find(const Mac& mac) { return mac == host_.mac ? &host_ : find_in(by_mac_, mac); }
  const Endpoint* find(Qpn qpn) const {
    return qpn == host_.address.id.qpn ? &host_ : find_in(by_qpn_, qpn);
  }
  // The endpoint that has this MAC here, or that other machines' guests know by it.
  const Endpoint* find_by_any_name(const Mac& mac) const;

  // Makes a guest, which may not have its channel yet. Null if there is no room.
  Endpoint* admit(const Mac& mac, TimePoint now);
  // Gives guests their channels. True if any has stopped waiting for one.
  bool poll(TimePoint now);
  // Whether a guest has come since the last call.
  bool take_newcomers() { return std::exchange(has_newcomers_, false); }

  void set_port(const Gid& gid, bool accepts_rc);
  void set_host(const HostState& state);
  bool are_bridged() const { return are_bridged_; }
  // Asks the host's side again.
  void read_mtus();
  // The longest IP packet that reaches everyone.
  size_t smallest_mtu() const { return smallest_mtu_; }

 private:
  template <typename Map, typename Key>
  static Endpoint* find_in(const Map& map, const Key& key) {
    const auto found = map.find(key);
    return found != map.end() ? found->second : nullptr;
  }

  Endpoint* make_room(TimePoint now);

  Datapath& datapath_;
  HostPort& port_;
  Counters& counters_;
  Endpoint host_;
  std::list<Endpoint> guests_;
  std::unordered_map<Mac, Endpoint*, MemberHash> by_mac_;
  std::unordered_map<Qpn, Endpoint*> by_qpn_;

  size_t guest_mtu_ = kConnectedMtu;
  size_t smallest_mtu_ = kConnectedMtu;
  bool are_bridged_ = false;
  bool has_newcomers_ = false;
  // After the adapter has refused a queue pair.
  TimePoint next_attempt_at_{};
};

}  // namespace ipoib
