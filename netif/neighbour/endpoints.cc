#include "netif/neighbour/endpoints.h"

namespace ipoib {
namespace {

constexpr Duration kPauseAfterRefusal = 1s;

}  // namespace

Endpoints::Endpoints(Datapath& datapath, HostPort& port, Counters& counters)
    : datapath_(datapath),
      port_(port),
      counters_(counters),
      host_{.address = {.id = {.qpn = datapath.datagram_channel().qpn(), .gid = {}}},
            .channel = &datapath.datagram_channel(),
            .is_snooped = false} {}

const Endpoint* Endpoints::find_by_any_name(const Mac& mac) const {
  const auto is_meant = [&](const Endpoint& endpoint) {
    return endpoint.mac == mac || peer_mac(endpoint.address.id) == mac;
  };
  if (is_meant(host_)) return &host_;
  const auto found = std::ranges::find_if(guests_, is_meant);
  return found != guests_.end() ? &*found : nullptr;
}

Endpoint* Endpoints::admit(const Mac& mac, TimePoint now) {
  Endpoint* guest = make_room(now);
  if (guest == nullptr) return nullptr;
  *guest = {.mac = mac,
            .address = guest->address,
            .channel = guest->channel,
            .mtu = guest_mtu_,
            .heard_at = now};
  by_mac_[mac] = guest;
  has_newcomers_ = true;
  counters_.add(Count::kGuestsAdmitted);
  return guest;
}

Endpoint* Endpoints::make_room(TimePoint now) {
  if (now >= next_attempt_at_ && datapath_.order_guest_channel()) return &guests_.emplace_back();

  const auto quietest = std::ranges::min_element(guests_, {}, &Endpoint::heard_at);
  if (quietest == guests_.end() || now < quietest->heard_at + kSilenceBeforeReuse) return nullptr;
  counters_.add(Count::kGuestsEvicted);
  by_mac_.erase(quietest->mac);
  return &*quietest;
}

bool Endpoints::poll(TimePoint now) {
  bool has_news = false;
  while (const auto channel = datapath_.take_guest_channel(now)) {
    has_news = true;
    const auto guest = std::ranges::find(guests_, nullptr, &Endpoint::channel);
    if (*channel == nullptr) {
      next_attempt_at_ = now + kPauseAfterRefusal;
      by_mac_.erase(guest->mac);
      guests_.erase(guest);
      continue;
    }
    guest->channel = *channel;
    guest->address = host_.address;
    guest->address.id.qpn = guest->channel->qpn();
    by_qpn_[guest->channel->qpn()] = &*guest;
  }
  return has_news;
}

void Endpoints::set_port(const Gid& gid, bool accepts_rc) {
  const auto update = [&](Endpoint& endpoint) {
    endpoint.address.id.gid = gid;
    endpoint.address.accepts_rc = accepts_rc;
  };
  update(host_);
  std::ranges::for_each(guests_, update);
}

void Endpoints::set_host(const HostState& state) {
  host_.mac = state.mac;
  host_.mtu = state.receive_mtu;
  host_.is_snooped = state.needs_snooping;
  guest_mtu_ = state.guest_mtu;
  are_bridged_ = state.is_bridge_port;
  read_mtus();
}

void Endpoints::read_mtus() {
  smallest_mtu_ = host_.mtu;
  if (!host_.is_snooped && guests_.empty()) return;

  smallest_mtu_ = std::min(smallest_mtu_, guest_mtu_);
  // A bridge forgets a silent guest, which has not changed its MTU for that.
  for (const auto& [mac, mtu] : port_.mtus_beyond()) {
    if (Endpoint* guest = find_in(by_mac_, mac)) guest->port_mtu = mtu;
    smallest_mtu_ = std::min(smallest_mtu_, mtu);
  }
  for (Endpoint& guest : guests_) guest.mtu = std::min(guest.port_mtu, guest_mtu_);
}

}  // namespace ipoib
