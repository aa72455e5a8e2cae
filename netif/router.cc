#include "netif/router.h"

#include "datapath/wire/arp.h"
#include "netif/outbound.h"

namespace ipoib {
namespace {

// Packets wait for the first three probes. The search starts over now and then, because a
// neighbour that the host has under a MAC of its own choosing is never probed by the host.
constexpr Duration kSearchPatience = 3s;
constexpr Duration kSearchLife = 30s;

size_t ip_mtu(unsigned code) { return decode_mtu(code) - kIpoibHeaderSize; }

IpAddress destination_of(const Packet& packet) {
  const auto& ip = packet.notes().ip;
  return ip ? ip->destination(payload_of(packet)) : IpoibArp::parse(payload_of(packet))->target_ip;
}

}  // namespace

NextHop NextHop::of(const Packet& packet) {
  const PacketNotes& notes = packet.notes();
  if (is_named_by(notes.next_hop)) return {notes.endpoint, notes.next_hop};
  const IpAddress destination = destination_of(packet);
  if (notes.next_hop == kUnknownSenderMac) return {notes.endpoint, notes.next_hop, destination};
  if (notes.ip && destination.is_multicast()) {
    return {notes.endpoint, multicast_mac(destination), destination};
  }
  return {notes.endpoint, kBroadcastMac, kIpv4Broadcast};
}

Router::Router(ControlPlane& control, const Endpoints& endpoints, NeighbourTable& neighbours,
               Announcer& announcer, HostPort& host, Mode mode)
    : control_(control),
      port_(control.port()),
      endpoints_(endpoints),
      neighbours_(neighbours),
      announcer_(announcer),
      host_(host),
      mode_(mode) {}

void Router::refresh(const Packet& packet, CachedRoute& cache, TimePoint now) {
  const NextHop hop = NextHop::of(packet);
  const Endpoint* endpoint = endpoints_.find(hop.endpoint);
  cache.considered_connection_ = !packet.notes().resolves_addresses;
  if (control_.broadcast() == nullptr || endpoint == nullptr) {
    cache.route_ = {.state = Reachability::kFailed, .loss = Drop::kTxNoCarrier};
  } else {
    cache.route_ =
        hop.mac.is_multicast() ? to_group(hop.ip, now) : to_interface(packet, cache, now);
    cache.route_.datagrams = &endpoint->channel->queue();
    cache.route_.target.qkey = control_.broadcast()->qkey;
  }
  cache.revision_ = port_.revision;
  cache.expires_at_ = now + kRouteLife;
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
  const Neighbour* neighbour = neighbours_.find(packet.notes().next_hop);
  if (neighbour != nullptr && !neighbour->is_in_doubt) {
    cache.search_.reset();
  } else if (const Endpoint* local = endpoints_.find_by_any_name(packet.notes().next_hop)) {
    // One that is still waiting for its queue pair may not last.
    if (local->channel == nullptr) return {.loss = Drop::kTxUnknownNeighbour};
    return {.state = Reachability::kReady, .local = local};
  } else {
    neighbour = search(packet, cache, now);
  }
  if (neighbour == nullptr) {
    const bool has_hope =
        !cache.search_->ip.is_unspecified() && now < cache.search_->started_at + kSearchPatience;
    return {.state = has_hope ? Reachability::kResolving : Reachability::kFailed,
            .loss = Drop::kTxUnknownNeighbour};
  }
  neighbours_.mark_used(*neighbour);

  const LinkAddress& peer = neighbour->address;
  const Path& path = control_.paths().resolve(peer.id.gid, now);
  Route route{.state = path.state, .loss = Drop::kTxNoPath};
  if (route.state != Reachability::kReady) return route;
  route.target = {path.handle->get(), peer.id.qpn};
  route.datagram_mtu = ip_mtu(std::min(path.record.mtu.code, control_.broadcast()->mtu.code));
  if (mode_ != Mode::kConnected || !cache.considered_connection_) return route;

  const Connection* connection =
      control_.connections().connect(packet.notes().endpoint, peer, path, now);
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

CachedRoute::Search Router::start_search(const Packet& packet, TimePoint now) {
  const Mac& mac = packet.notes().next_hop;
  // Unicast ARP or ND names the neighbour itself, where other packets may only pass through it.
  if (packet.notes().resolves_addresses || mac == kUnknownSenderMac) {
    return {destination_of(packet), true, now, now};
  }
  if (const auto known = host_.neighbour_at(mac)) return {*known, true, now, now};
  if (const Neighbour* doubted = neighbours_.find(mac))
    return {doubted->ips.back(), true, now, now};
  // What a bridge floods may be on its way to a firewall, which we must not go round.
  const bool may_guess = !endpoints_.are_bridged() || mac.bytes[0] == kPeerMacKind;
  return {may_guess ? destination_of(packet) : IpAddress{}, false, now, now};
}

const Neighbour* Router::search(const Packet& packet, CachedRoute& cache, TimePoint now) {
  auto& search = cache.search_;
  const PacketNotes& notes = packet.notes();
  const bool starts =
      !search || now >= search->started_at + kSearchLife ||
      (notes.resolves_addresses && !search->is_certain && search->ip != destination_of(packet));
  if (starts) search = start_search(packet, now);
  if (search->ip.is_unspecified()) return nullptr;

  const Neighbour* found = neighbours_.find(search->ip);
  if (found != nullptr && found->is_in_doubt) found = nullptr;
  if (starts || (found == nullptr && now >= search->probed_at + kRouteLife)) {
    search->probed_at = now;
    const Endpoint& sender = *endpoints_.find(notes.endpoint);
    announcer_.probe(search->ip, sender);
    // It may have given up some of them.
    if (const Neighbour* doubted = neighbours_.find(notes.next_hop)) {
      for (const IpAddress& ip : doubted->ips) {
        if (ip != search->ip) announcer_.probe(ip, sender);
      }
    }
  }
  return found;
}

}  // namespace ipoib
