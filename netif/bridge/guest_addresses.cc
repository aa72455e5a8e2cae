#include "netif/bridge/guest_addresses.h"

namespace ipoib {
namespace {

bool holds(const std::vector<IpAddress>& addresses, const IpAddress& address) {
  return std::ranges::find(addresses, address) != addresses.end();
}

}  // namespace

void GuestAddresses::note_sent(Endpoint& from, const IpAddress& source, const Mac& next_hop,
                               TimePoint now) {
  from.heard_at = now;
  if (!is_worth_asking(from.addresses, source, now) || holds(from.addresses.asked_for_peer, source))
    return;
  const Neighbour* peer = source.is_v6() ? nullptr : neighbours_.find(next_hop);
  const auto asker = peer != nullptr ? closest_to(source, peer->ips) : std::nullopt;
  if (!asker) return probe(from, source, kQuestionsPerRound);

  std::vector<IpAddress>& asked = from.addresses.asked_for_peer;
  if (asked.size() == kQuestionsPerRound) return;
  asked.push_back(source);
  tell_host(queues_, {.asker = next_hop, .source = *asker, .target = source, .to = from.mac});
}

void GuestAddresses::note_resolving(Endpoint& from, const IpAddress& source, TimePoint now) {
  from.heard_at = now;
  if (is_worth_asking(from.addresses, source, now)) probe(from, source, 2 * kQuestionsPerRound);
}

bool GuestAddresses::is_worth_asking(SnoopedAddresses& known, const IpAddress& source,
                                     TimePoint now) const {
  if (now >= known.round_began_at + kRound) {
    known.asked.clear();
    known.asked_for_peer.clear();
    known.round_began_at = now;
  }
  return !holds(known.confirmed, source) && !holds(known.asked, source) &&
         !source.is_unspecified() && !source.is_multicast() && !listed_.is_listed(source);
}

void GuestAddresses::probe(Endpoint& from, const IpAddress& source, size_t most_questions) {
  if (from.addresses.asked.size() >= most_questions) return;
  from.addresses.asked.push_back(source);
  ask_owner(queues_, from.mac, source, {});
}

void GuestAddresses::note_answer(Endpoint& from, const IpAddress& address, bool is_router,
                                 TimePoint now) {
  if (!holds(from.addresses.asked, address)) return;
  forget(address);
  std::vector<IpAddress>& confirmed = from.addresses.confirmed;
  if (confirmed.size() == kMaxAddresses) confirmed.erase(confirmed.begin());
  confirmed.push_back(address);
  announcer_.announce({from.mac, address, address, is_router}, now);
  if (neighbours_.find(address) != nullptr) tell_other_guests(from, address, is_router);
}

void GuestAddresses::forget(const IpAddress& address) {
  const auto forget_at = [&](Endpoint& endpoint) {
    SnoopedAddresses& known = endpoint.addresses;
    const size_t asked =
        std::erase(known.asked, address) + std::erase(known.asked_for_peer, address);
    const bool was_confirmed = std::erase(known.confirmed, address) > 0;
    if (was_confirmed && !listed_.is_listed(address)) announcer_.withdraw(address);
    if (was_confirmed || asked > 0) endpoints_.publish(endpoint);
  };
  forget_at(endpoints_.host());
  std::ranges::for_each(endpoints_.guests(), forget_at);
}

// It has moved here, and its new neighbours still have the MAC that stood for it over there.
void GuestAddresses::tell_other_guests(const Endpoint& guest, const IpAddress& address,
                                       bool is_router) {
  std::array<uint8_t, NeighbourProbe::kLargestFrame> room;
  const MutableBytes frame = NeighbourProbe{guest.mac, address, address, is_router}.write(room);
  // Under the guest's own MAC, it would teach the bridge that the guest is on our port.
  store_bytes(frame, Mac::kSize, kLinkMac.bytes);
  queues_.tell_host(frame);
}

}  // namespace ipoib
