#include "netif/neighbour/resolver.h"

#include "datapath/wire/arp.h"
#include "netif/tx/classifier.h"

namespace ipoib {
namespace {

// Packets wait this long for an unknown MAC. The search starts over now and then, because a
// neighbour that the host has under a MAC of its own choosing is never probed by the host.
constexpr Duration kSearchPatience = 3s;
constexpr Duration kSearchLife = 30s;
// For a neighbour in doubt that has no successor yet. Linux answers by proxy within 0.8 s.
constexpr Duration kLongestDoubtWait = 1s;
// A next hop that is used this soon after its neighbour came into doubt was in use then.
constexpr Duration kInUse = 10ms;

constexpr Route kSearching{.loss = Drop::kTxUnknownNeighbour};
constexpr Route kNotFound{.state = Reachability::kFailed, .loss = Drop::kTxUnknownNeighbour};

Route by_way_of(const Mac& mac) { return {.state = Reachability::kReady, .alias = mac}; }

size_t ip_mtu(unsigned code) { return decode_mtu(code) - kIpoibHeaderSize; }

IpAddress destination_of(const Packet& packet) {
  const auto& ip = packet.meta().ip;
  return ip ? ip->destination(payload_of(packet)) : IpoibArp::parse(payload_of(packet))->target_ip;
}

}  // namespace

NextHop NextHop::of(const Packet& packet) {
  const PacketMeta& meta = packet.meta();
  if (is_named_by(meta.next_hop)) return {meta.endpoint, meta.next_hop};
  const IpAddress destination = destination_of(packet);
  if (meta.next_hop == kUnknownSenderMac) return {meta.endpoint, meta.next_hop, destination};
  if (meta.ip && destination.is_multicast()) {
    return {meta.endpoint, multicast_mac(destination), destination};
  }
  return {meta.endpoint, kBroadcastMac, kIpv4Broadcast};
}

Router::Router(ControlPlane& control, const Endpoints& endpoints, NeighbourTable& neighbours,
               Prober& prober, HostPort& host, Mode mode)
    : control_(control),
      port_(control.port()),
      endpoints_(endpoints),
      neighbours_(neighbours),
      prober_(prober),
      host_(host),
      mode_(mode) {}

void Router::refresh(const Packet& packet, CachedRoute& cache, TimePoint now) {
  const NextHop hop = NextHop::of(packet);
  const Endpoint* endpoint = endpoints_.find(hop.endpoint);
  cache.considered_connection_ = !packet.meta().is_arp_or_nd;
  cache.expires_at_ = now + kRouteLife;
  if (control_.broadcast() == nullptr || endpoint == nullptr) {
    cache.route_ = {.state = Reachability::kFailed, .loss = Drop::kTxNoCarrier};
  } else {
    cache.route_ =
        hop.mac.is_multicast() ? to_group(hop.ip, now) : to_interface(packet, cache, now);
    cache.route_.datagrams = &endpoint->channel->queue();
    cache.route_.target.qkey = control_.broadcast()->qkey;
  }
  cache.revision_ = port_.revision;
}

Route Router::to_group(const IpAddress& address, TimePoint now) {
  const Group* group = control_.groups().resolve(address, now);
  if (group == nullptr) return {.state = Reachability::kFailed, .loss = Drop::kTxTableFull};
  Route route{.state = group->state(), .loss = Drop::kTxNoGroup};
  if (route.state != Reachability::kReady) return route;
  route.target = {group->handle->get(), kMulticastQpn};
  route.datagram_mtu = ip_mtu(std::min(group->record.mtu.code, control_.broadcast()->mtu.code));
  return route;
}

Route Router::to_interface(const Packet& packet, CachedRoute& cache, TimePoint now) {
  const PacketMeta& meta = packet.meta();
  if (const Neighbour* neighbour = neighbours_.find(meta.next_hop)) {
    neighbours_.mark_used(*neighbour, meta.endpoint);
    if (!neighbour->doubt) {
      cache.search_.reset();
    } else if (const auto route = around_doubted(*neighbour, packet, cache, now)) {
      return *route;
    }
    return to_neighbour(*neighbour, meta.endpoint, cache, now);
  }
  const Endpoint* local = endpoints_.find_by_any_name(meta.next_hop);
  if (local == nullptr) return to_unknown_mac(packet, cache, now);
  // One that is still waiting for its queue pair may not last.
  if (local->channel == nullptr) return kSearching;
  return {.state = Reachability::kReady, .local = local};
}

Route Router::to_neighbour(const Neighbour& neighbour, Qpn endpoint, CachedRoute& cache,
                           TimePoint now) {
  const LinkAddress& peer = neighbour.address;
  const Path& path = control_.paths().resolve(peer.id.gid, now);
  Route route{.state = path.state, .loss = Drop::kTxNoPath};
  if (route.state != Reachability::kReady) return route;
  route.target = {path.handle->get(), peer.id.qpn};
  route.datagram_mtu = ip_mtu(std::min(path.record.mtu.code, control_.broadcast()->mtu.code));
  if (mode_ != Mode::kConnected || !cache.considered_connection_) return route;

  const Connection* connection = control_.connections().connect(endpoint, peer, path, now);
  if (connection == nullptr) return route;
  if (connection->state == Connection::State::kEstablished) {
    route.connection = connection->channel->queue();
    route.connection_mtu = connection->mtu;
    cache.misses_connection_until_ = kNever;
    return route;
  }
  cache.misses_connection_until_ = std::min(cache.misses_connection_until_, now + kConnectionGrace);
  route.misses_connection = now < cache.misses_connection_until_;
  route.expects_connection =
      connection->state == Connection::State::kConnecting && connection->failures == 0;
  return route;
}

// Most doubts prove false, so a next hop that is sending goes on with it while we ask.
std::optional<Route> Router::around_doubted(const Neighbour& doubted, const Packet& packet,
                                            CachedRoute& cache, TimePoint now) {
  using Was = CachedRoute::Search::Was;
  const Doubt& doubt = *doubted.doubt;
  if (!cache.search_ || cache.search_->started_at < doubt.since) {
    const Was in_use = cache.route_.state == Reachability::kReady ? Was::kSending : Was::kWaiting;
    const auto known = host_.neighbour_at(doubted.mac);
    cache.search_ = {.ip = known.value_or(doubt.taken_ip),
                     .is_certain = known.has_value(),
                     .started_at = now,
                     .was = now < doubt.since + kInUse ? in_use : Was::kIdle};
  }
  const CachedRoute::Search& search = *cache.search_;
  if (const Neighbour* successor = successor_for(doubted, search, now)) {
    if (!cache.route_.alias) control_.connections().close_with(doubted.address.id, now);
    return by_way_of(successor->mac);
  }

  const bool has_question = !search.ip.is_unspecified() || !doubted.ips.empty();
  if (is_time_to_probe(cache, now)) {
    const Endpoint& sender = *endpoints_.find(packet.meta().endpoint);
    // It may be the address that we have forgotten.
    if (doubted.has_further_ips && !search.is_certain)
      prober_.probe(destination_of(packet), sender);
    if (!search.ip.is_unspecified()) prober_.probe(search.ip, sender);
    for (const IpAddress& ip : doubted.ips) {
      if (ip != search.ip) prober_.probe(ip, sender);
    }
  }
  const bool waits =
      has_question && search.was != Was::kSending && now < search.started_at + kLongestDoubtWait;
  return waits ? std::optional(kSearching) : std::nullopt;
}

// Null for as long as the neighbour may yet answer.
const Neighbour* Router::successor_for(const Neighbour& doubted, const CachedRoute::Search& search,
                                       TimePoint now) const {
  const auto is_on_its_port = [&doubted](const Neighbour* other) {
    return other != nullptr && other->address.id.gid == doubted.address.id.gid;
  };
  const Neighbour* owner = neighbours_.find(search.ip);
  const Neighbour* successor = neighbours_.successor_of(doubted);
  // The address may be one that we had forgotten.
  if (successor == nullptr && is_on_its_port(owner) && !owner->doubt) successor = owner;
  if (successor == nullptr || now >= search.started_at + kDoubtWait) return successor;
  // A host that keeps an address at its MAC, though another port has claimed it, may mean to.
  const bool is_plain =
      is_on_its_port(successor) || search.was == CachedRoute::Search::Was::kWaiting;
  const bool has_nothing_left = doubted.ips.empty() && !doubted.has_further_ips;
  return has_nothing_left && owner == successor && is_plain ? successor : nullptr;
}

Route Router::to_unknown_mac(const Packet& packet, CachedRoute& cache, TimePoint now) {
  auto& search = cache.search_;
  const PacketMeta& meta = packet.meta();
  // Whoever has said hello may be the one that we are looking for.
  const bool starts = !search || now >= search->started_at + kSearchLife ||
                      neighbours_.last_hello_at() >= search->started_at + kDoubtWait ||
                      (meta.is_arp_or_nd && !search->is_certain);
  if (starts) search = start_search(packet, now);
  if (!search->is_certain) {
    // A peer's MAC may be a firewall's, and what a bridge floods may be on its way to one. We must
    // not go round either. Any other MAC was made up by a program that does not resolve addresses.
    if (meta.next_hop.bytes[0] != kPeerMacKind) {
      return endpoints_.are_bridged() ? kNotFound : by_way_of(kUnknownSenderMac);
    }
    // If the destination is a neighbour, its answer teaches us this MAC, or the sender a better
    // one.
    search->ip = destination_of(packet);
  }

  const Neighbour* owner = search->is_certain ? neighbours_.find(search->ip) : nullptr;
  if ((starts || owner == nullptr) && is_time_to_probe(cache, now)) {
    prober_.probe(search->ip, *endpoints_.find(meta.endpoint));
  }
  if (owner != nullptr) return by_way_of(owner->mac);
  return now < search->started_at + kSearchPatience ? kSearching : kNotFound;
}

CachedRoute::Search Router::start_search(const Packet& packet, TimePoint now) {
  const Mac& mac = packet.meta().next_hop;
  // Unicast ARP or ND names the neighbour itself, where other packets may only pass through it.
  if (packet.meta().is_arp_or_nd || mac == kUnknownSenderMac) {
    return {.ip = destination_of(packet), .started_at = now};
  }
  const auto known = host_.neighbour_at(mac);
  return {.ip = known.value_or(IpAddress{}), .is_certain = known.has_value(), .started_at = now};
}

// Often at first, since a peer that has just started may not have joined its groups yet. The route
// expires when the next probe is due.
bool Router::is_time_to_probe(CachedRoute& cache, TimePoint now) {
  CachedRoute::Search& search = *cache.search_;
  const bool is_due = now >= search.probe_at;
  if (is_due) {
    const Duration age = now - search.started_at;
    search.probe_at = now + (age < kLongestDoubtWait ? kDoubtWait
                             : age < kSearchLife     ? kRouteLife
                                                     : kSearchLife);
  }
  cache.expires_at_ = std::min(cache.expires_at_, search.probe_at);
  return is_due;
}

}  // namespace ipoib
