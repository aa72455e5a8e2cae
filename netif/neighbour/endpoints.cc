#include "netif/neighbour/endpoints.h"

namespace ipoib {
namespace {

constexpr Duration kPauseAfterRefusal = 1s;

}  // namespace

Endpoints::Endpoints(Qpn host, size_t guest_limit, HopTable& hops, QueueSet& queues,
                     Counters& counters)
    : guest_limit_(guest_limit),
      hops_(hops),
      queues_(queues),
      counters_(counters),
      host_{.id = host, .address = {.id = {.qpn = host, .gid = {}}}, .is_snooped = false} {
  index_address(host_);
}

const Endpoint* Endpoints::find_by_any_name(const Mac& mac) {
  const Endpoint* endpoint = find(mac);
  return endpoint != nullptr ? endpoint : find_in(by_peer_mac_, mac);
}

bool Endpoints::admit(const Mac& mac, TimePoint now) {
  Endpoint* guest = make_room(now);
  if (guest == nullptr) return false;
  const auto port = port_mtus_.find(mac);
  const size_t port_mtu = port != port_mtus_.end() ? port->second : kConnectedMtu;
  *guest = {.mac = mac,
            .id = guest->id,
            .address = guest->address,
            .mtu = std::min(port_mtu, guest_mtu_),
            .port_mtu = port_mtu,
            .heard_at = now};
  by_mac_[mac] = guest;
  invalidate_hops_to(*guest);
  publish(*guest);
  counters_.add(Count::kGuestsAdmitted);
  return true;
}

Endpoint* Endpoints::make_room(TimePoint now) {
  if (now >= next_attempt_at_ && guests_.size() < guest_limit_) {
    queues_.send(kHomeQueue, MakeGuestQueuePair{});
    return &*awaiting_queue_pairs_.emplace_back(guests_.emplace(guests_.end()));
  }
  const auto quietest = std::ranges::min_element(guests_, {}, &Endpoint::heard_at);
  if (quietest == guests_.end() || !quietest->has_queue_pair() ||
      now < quietest->heard_at + kSilenceBeforeReuse) {
    return nullptr;
  }
  counters_.add(Count::kGuestsEvicted);
  by_mac_.erase(quietest->mac);
  invalidate_hops_to(*quietest);
  return &*quietest;
}

void Endpoints::assign_queue_pair(std::optional<Qpn> qpn, TimePoint now) {
  const auto guest = awaiting_queue_pairs_.front();
  awaiting_queue_pairs_.pop_front();
  if (!qpn) {
    next_attempt_at_ = now + kPauseAfterRefusal;
    queues_.send_to_all(GuestRefused{guest->mac, Drop::kTxTooManyGuests});
    invalidate_hops_to(*guest);
    by_mac_.erase(guest->mac);
    guests_.erase(guest);
    return;
  }
  guest->address = host_.address;
  guest->address.id.qpn = guest->id = *qpn;
  index_address(*guest);
  invalidate_hops_to(*guest);
  publish(*guest);
}

void Endpoints::change_qpn(Endpoint& endpoint, Qpn qpn) {
  invalidate_hops_to(endpoint);
  by_peer_mac_.erase(peer_mac(endpoint.address.id));
  endpoint.address.id.qpn = qpn;
  index_address(endpoint);
  invalidate_hops_to(endpoint);
  publish(endpoint);
}

void Endpoints::publish(const Endpoint& endpoint) {
  if (!endpoint.has_queue_pair()) return;
  queues_.send_to_all(EndpointUpdate{.mac = endpoint.mac,
                                     .endpoint = endpoint.id,
                                     .qpn = endpoint.address.id.qpn,
                                     .queue = kHomeQueue,
                                     .is_host = &endpoint == &host_,
                                     .is_snooped = endpoint.is_snooped,
                                     .mtu = endpoint.mtu});
}

void Endpoints::index_address(Endpoint& endpoint) {
  by_id_[endpoint.id] = by_peer_mac_[peer_mac(endpoint.address.id)] = &endpoint;
}

void Endpoints::invalidate_hops_to(const Endpoint& endpoint) {
  hops_.invalidate(endpoint.mac.hash());
  hops_.invalidate(peer_mac(endpoint.address.id).hash());
}

void Endpoints::set_port(const Gid& gid, bool accepts_rc) {
  if (host_.address.id.gid == gid && host_.address.accepts_rc == accepts_rc) return;
  by_peer_mac_.clear();
  for (const auto& [id, endpoint] : by_id_) {
    endpoint->address = {{endpoint->address.id.qpn, gid}, accepts_rc};
    by_peer_mac_[peer_mac(endpoint->address.id)] = endpoint;
  }
}

void Endpoints::set_host(const HostState& state) {
  if (host_.mac != state.mac || are_bridged_ != state.is_bridge_port) hops_.invalidate_all();
  host_.mac = state.mac;
  host_.mtu = state.receive_mtu;
  are_bridged_ = state.is_bridge_port;
  publish(host_);
  if (std::exchange(guest_mtu_, state.guest_mtu) == state.guest_mtu) return;
  for (Endpoint& guest : guests_) update_mtu(guest);
}

void Endpoints::set_host_snooped(bool is_snooped) {
  if (std::exchange(host_.is_snooped, is_snooped) != is_snooped) publish(host_);
}

void Endpoints::set_port_mtu(const Mac& mac, std::optional<size_t> mtu) {
  if (const auto old = port_mtus_.extract(mac))
    sorted_port_mtus_.erase(sorted_port_mtus_.find(old.mapped()));
  // A bridge forgets a silent guest, which has not changed its MTU for that.
  if (!mtu) return;
  sorted_port_mtus_.insert(port_mtus_[mac] = *mtu);
  if (Endpoint* guest = find_in(by_mac_, mac)) {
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
