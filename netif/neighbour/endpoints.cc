#include "netif/neighbour/endpoints.h"

namespace ipoib {
namespace {

constexpr Duration kPauseAfterRefusal = 1s;
// What a guest sent just before it went may reach us after the news of that.
constexpr Duration kLongestLag = 1s;

}  // namespace

Endpoints::Endpoints(const Config& config, HopTable& hops, QueueSet& queues, Counters& counters)
    : config_(config),
      hops_(hops),
      queues_(queues),
      counters_(counters),
      host_{.id = config.host,
            .address = {.id = {.qpn = config.host, .gid = {}}},
            .is_snooped = false} {
  by_peer_mac_[peer_mac(host_.address.id)] = &host_;
}

const Endpoint* Endpoints::find_by_any_name(const Mac& mac) {
  const Endpoint* endpoint = find(mac);
  return endpoint != nullptr ? endpoint : find_in(by_peer_mac_, mac);
}

Endpoint* Endpoints::admit(const Mac& mac, TimePoint now) {
  // One that went before it had its queue pair has a request under way.
  const auto gone = std::ranges::find_if(gone_, &Endpoint::has_queue_pair);
  Endpoint* guest = gone != gone_.end() ? &*gone : nullptr;
  if (guest == nullptr || now < *guest->gone_at + kGracePeriod) {
    if (Endpoint* fresh = add_place(now)) guest = fresh;
  }
  if (guest == nullptr) guest = find_silent_guest(now);
  if (guest == nullptr) return nullptr;
  if (guest->has_queue_pair()) vacate(*guest);

  const auto port = port_mtus_.find(mac);
  guest->mac = mac;
  guest->port_mtu = port != port_mtus_.end() ? port->second : kConnectedMtu;
  guest->mtu = std::min(guest->port_mtu, guest_mtu_);
  guest->heard_at = now;
  by_mac_[mac] = guest;
  hops_.invalidate(mac.hash());
  queues_.send(guest->queue, MakeGuestQueuePair{guest->id});
  counters_.add(Count::kGuestsAdmitted);
  return guest;
}

Endpoint* Endpoints::add_place(TimePoint now) {
  if (now < next_attempt_at_ || guests_.size() + gone_.size() >= config_.guest_limit)
    return nullptr;
  if (unused_places_.empty()) {
    unused_places_.push_back(static_cast<uint32_t>(places_.size()));
    places_.emplace_back();
  }
  const uint32_t place = unused_places_.back();
  unused_places_.pop_back();
  // The first is on the home queue, which alone spreads one endpoint's datagrams over the others.
  places_[place] =
      guests_.insert(guests_.end(), {.id = guest_endpoint(place), .queue = place % config_.queues});
  return &*places_[place];
}

Endpoint* Endpoints::find_silent_guest(TimePoint now) {
  if (guests_.empty() || now < next_eviction_at_) return nullptr;
  Endpoint& quietest = *std::ranges::min_element(guests_, {}, &Endpoint::heard_at);
  next_eviction_at_ = quietest.heard_at + kSilenceBeforeReuse;
  if (!quietest.has_queue_pair() || now < next_eviction_at_) return nullptr;
  counters_.add(Count::kGuestsEvicted);
  return &quietest;
}

void Endpoints::vacate(Endpoint& guest) {
  EndpointUpdate update = describe(guest);
  update.is_vacated = true;
  queues_.send_to_all(update);
  queues_.send_to_all(CloseConnectionsAt{guest.id});
  invalidate_hops_to(guest);
  by_mac_.erase(guest.mac);
  by_peer_mac_.erase(peer_mac(guest.address.id));
  guest.address = {};
  bring_back(guest);
}

void Endpoints::set_qpn(Endpoint& endpoint, Qpn qpn) {
  invalidate_hops_to(endpoint);
  // Another endpoint may have been given its old QPN already.
  const Mac old_name = peer_mac(endpoint.address.id);
  if (find_in(by_peer_mac_, old_name) == &endpoint) by_peer_mac_.erase(old_name);
  endpoint.address = {{qpn, host_.address.id.gid}, host_.address.accepts_rc};
  by_peer_mac_[peer_mac(endpoint.address.id)] = &endpoint;
  invalidate_hops_to(endpoint);
  publish(endpoint);
}

void Endpoints::refuse(Endpoint& guest, TimePoint now) {
  // Another queue may lack only the memory for its guests' receive buffers.
  if (std::exchange(guest.queue, kHomeQueue) != kHomeQueue)
    return queues_.send(kHomeQueue, MakeGuestQueuePair{guest.id});
  next_attempt_at_ = now + kPauseAfterRefusal;
  queues_.send_to_all(GuestRefused{guest.mac, Drop::kTxTooManyGuests});
  hops_.invalidate(guest.mac.hash());
  by_mac_.erase(guest.mac);
  unused_places_.push_back(place_of(guest.id));
  (guest.gone_at ? gone_ : guests_).erase(places_[unused_places_.back()]);
}

void Endpoints::note_heard(Endpoint& endpoint, TimePoint now) {
  endpoint.heard_at = now;
  if (endpoint.gone_at && now >= *endpoint.gone_at + kLongestLag) bring_back(endpoint);
}

void Endpoints::note_gone(Endpoint& guest, TimePoint now) {
  if (guest.gone_at) return;
  guest.gone_at = now;
  gone_.splice(gone_.end(), guests_, places_[place_of(guest.id)]);
  queues_.send_to_all(CloseConnectionsAt{guest.id});
}

void Endpoints::bring_back(Endpoint& guest) {
  if (std::exchange(guest.gone_at, std::nullopt))
    guests_.splice(guests_.end(), gone_, places_[place_of(guest.id)]);
}

EndpointUpdate Endpoints::describe(const Endpoint& endpoint) const {
  return {.mac = endpoint.mac,
          .endpoint = endpoint.id,
          .qpn = endpoint.address.id.qpn,
          .queue = endpoint.queue,
          .is_host = &endpoint == &host_,
          .is_snooped = endpoint.is_snooped,
          .mtu = endpoint.mtu};
}

void Endpoints::publish(const Endpoint& endpoint) {
  if (endpoint.has_queue_pair()) queues_.send_to_all(describe(endpoint));
}

void Endpoints::invalidate_hops_to(const Endpoint& endpoint) {
  hops_.invalidate(endpoint.mac.hash());
  hops_.invalidate(peer_mac(endpoint.address.id).hash());
}

void Endpoints::set_port(const Gid& gid, bool accepts_rc) {
  if (host_.address.id.gid == gid && host_.address.accepts_rc == accepts_rc) return;
  by_peer_mac_.clear();
  const auto move = [&](Endpoint& endpoint) {
    if (!endpoint.has_queue_pair()) return;
    endpoint.address = {{endpoint.address.id.qpn, gid}, accepts_rc};
    by_peer_mac_[peer_mac(endpoint.address.id)] = &endpoint;
  };
  move(host_);
  for (List* list : {&guests_, &gone_}) std::ranges::for_each(*list, move);
}

void Endpoints::set_host(const HostState& state) {
  if (host_.mac != state.mac || are_bridged_ != state.is_bridge_port) hops_.invalidate_all();
  host_.mac = state.mac;
  host_.mtu = state.receive_mtu;
  are_bridged_ = state.is_bridge_port;
  publish(host_);
  if (std::exchange(guest_mtu_, state.guest_mtu) == state.guest_mtu) return;
  for (const auto& [mac, guest] : by_mac_) update_mtu(*guest);
}

void Endpoints::set_host_snooped(bool is_snooped) {
  if (std::exchange(host_.is_snooped, is_snooped) != is_snooped) publish(host_);
}

void Endpoints::set_port_mtu(const Mac& mac, std::optional<size_t> mtu) {
  if (const auto old = port_mtus_.extract(mac))
    sorted_port_mtus_.erase(sorted_port_mtus_.find(old.mapped()));
  if (!mtu) return;
  sorted_port_mtus_.insert(port_mtus_[mac] = *mtu);
  if (Endpoint* guest = find_in(by_mac_, mac)) {
    bring_back(*guest);
    guest->port_mtu = *mtu;
    update_mtu(*guest);
  }
}

void Endpoints::update_mtu(Endpoint& guest) {
  const size_t mtu = std::min(guest.port_mtu, guest_mtu_);
  if (std::exchange(guest.mtu, mtu) != mtu) publish(guest);
}

size_t Endpoints::smallest_mtu() const {
  if (!host_.is_snooped && guests_.empty()) return host_.mtu;
  return std::min({host_.mtu, guest_mtu_,
                   sorted_port_mtus_.empty() ? kConnectedMtu : *sorted_port_mtus_.begin()});
}

}  // namespace ipoib
