// Finds the way to a next hop in the control plane's tables, and starts whatever query, join or
// connection is missing. The send path keeps the answer until LocalPort::revision moves.
#pragma once

#include "netif/neighbour/neighbour_table.h"
#include "netif/neighbour/prober.h"

namespace ipoib {

enum class Mode { kDatagram, kConnected };

struct NextHop {
  Qpn endpoint{};
  Mac mac{};
  // Where the MAC says too little: for a group, and for kUnknownSenderMac. Broadcast is
  // 255.255.255.255.
  IpAddress ip{};

  // Of a translated packet.
  static NextHop of(const Packet& packet);
  // Whether a next hop with this MAC needs no `ip`.
  static bool is_named_by(const Mac& mac) {
    return !mac.is_multicast() && mac != kUnknownSenderMac;
  }

  uint64_t hash() const { return mac.hash() ^ raw(endpoint) ^ load32(ip.bytes().last(4), 0); }
  bool operator==(const NextHop&) const = default;
};

struct Route {
  Reachability state = Reachability::kResolving;
  // What a packet is counted under if the route never becomes ready.
  Drop loss = Drop::kTxNoCarrier;

  // Set if the packet is to be sent as though the host had addressed it to this MAC. So all that
  // leads to one neighbour passes through one next hop, and keeps its order.
  std::optional<Mac> alias{};
  // Set if the next hop is on our own side of the link.
  const Endpoint* local = nullptr;

  SendQueue* datagrams = nullptr;
  DatagramTarget target{};
  size_t datagram_mtu = 0;

  // Null unless a connection is established.
  SendQueue* connection = nullptr;
  size_t connection_mtu = 0;
  // A first attempt is under way, so a packet that is too big for UD does better to wait.
  bool expects_connection = false;
  // There was one until lately, so it is too early to tell the host of a smaller MTU.
  bool misses_connection = false;
};

// A route, and what the router remembers beside it.
class CachedRoute {
  friend class Router;

  // The host used a MAC that we do not know, or whose neighbour may be gone. So we ask the fabric
  // about the IP address that it stands for.
  struct Search {
    // What the next hop was doing when its neighbour came into doubt.
    enum class Was { kIdle, kSending, kWaiting };

    // Unspecified if there is no telling.
    IpAddress ip{};
    // If not, the host did not say so: the MAC may be a router's, or have other addresses.
    bool is_certain = true;
    TimePoint started_at{};
    TimePoint probe_at = kAtOnce;
    Was was = Was::kIdle;
  };

  Route route_;
  uint64_t revision_ = 0;
  TimePoint expires_at_{};
  bool considered_connection_ = false;
  // kNever while there is a connection.
  TimePoint misses_connection_until_{};
  std::optional<Search> search_;
};

class Router {
 public:
  // Looking again also tells the tables that their entries are in use.
  static constexpr Duration kRouteLife = 1s;

  // The host remembers a smaller MTU for ten minutes, and a peer's outage is usually shorter.
  static constexpr Duration kConnectionGrace = 30s;

  // A neighbour that is in doubt has this long to answer before its successor gets its packets.
  static constexpr Duration kDoubtWait = 250ms;

  Router(ControlPlane& control, const Endpoints& endpoints, NeighbourTable& neighbours,
         Prober& prober, HostPort& host, Mode mode);

  Mode mode() const { return mode_; }
  // A connection that falls out of use sends what it holds, and expires in its own time.
  void set_mode(Mode mode) {
    mode_ = mode;
    ++port_.revision;
  }

  // The route for a translated packet, whose next hop `cache` belongs to.
  const Route& route_for(const Packet& packet, CachedRoute& cache, TimePoint now) {
    if (cache.revision_ != port_.revision || now >= cache.expires_at_ ||
        (packet.meta().is_arp_or_nd ? cache.search_.has_value() : !cache.considered_connection_)) {
      refresh(packet, cache, now);
    }
    return cache.route_;
  }

 private:
  void refresh(const Packet& packet, CachedRoute& cache, TimePoint now);
  Route to_group(const IpAddress& address, TimePoint now);
  Route to_interface(const Packet& packet, CachedRoute& cache, TimePoint now);
  Route to_neighbour(const Neighbour& neighbour, Qpn endpoint, CachedRoute& cache, TimePoint now);
  // Nothing if the neighbour is to be sent to all the same.
  std::optional<Route> around_doubted(const Neighbour& doubted, const Packet& packet,
                                      CachedRoute& cache, TimePoint now);
  const Neighbour* successor_for(const Neighbour& doubted, const CachedRoute::Search& search,
                                 TimePoint now) const;
  Route to_unknown_mac(const Packet& packet, CachedRoute& cache, TimePoint now);
  CachedRoute::Search start_search(const Packet& packet, TimePoint now);
  static bool is_time_to_probe(CachedRoute& cache, TimePoint now);

  ControlPlane& control_;
  LocalPort& port_;
  const Endpoints& endpoints_;
  NeighbourTable& neighbours_;
  Prober& prober_;
  HostPort& host_;
  Mode mode_;
};

}  // namespace ipoib
