#include "netif/bridge/guest_addresses.h"

namespace ipoib {
namespace {

bool holds(const std::vector<IpAddress>& addresses, const IpAddress& address) {
  return std::ranges::find(addresses, address) != addresses.end();
}

}  // namespace

void GuestAddresses::note_sent(Endpoint& from, const IpAddress& source, const Mac& next_hop,
                               TimePoint now) {
  endpoints_.note_heard(from, now);
  if (!is_worth_asking(from, source, now) || holds(from.addresses.asked_for_peer, source)) return;
  const Neighbour* peer = source.is_v6() ? nullptr : neighbours_.find(next_hop);
  const auto asker = peer != nullptr ? closest_to(source, peer->ips) : std::nullopt;
  if (!asker) return probe(from, source, kQuestionsPerRound);

  std::vector<IpAddress>& asked = from.addresses.asked_for_peer;
  if (asked.size() == kQuestionsPerRound) return;
  add(from, asked, source);
  tell_host(queues_, {.asker = next_hop, .source = *asker, .target = source, .to = from.mac});
}

void GuestAddresses::note_resolving(Endpoint& from, const IpAddress& source, TimePoint now) {
  endpoints_.note_heard(from, now);
  if (is_worth_asking(from, source, now)) probe(from, source, 2 * kQuestionsPerRound);
}

void GuestAddresses::add(Endpoint& endpoint, std::vector<IpAddress>& list,
                         const IpAddress& address) {
  list.push_back(address);
  mentions_.emplace(address, endpoint.id);
}

void GuestAddresses::remove_first(Endpoint& endpoint, std::vector<IpAddress>& list, size_t count) {
  const SnoopedAddresses& known = endpoint.addresses;
  for (; count > 0; --count) {
    const IpAddress address = list.front();
    list.erase(list.begin());
    if (!holds(known.confirmed, address) && !holds(known.asked, address) &&
        !holds(known.asked_for_peer, address)) {
      mentions_.erase({address, endpoint.id});
    }
  }
}

bool GuestAddresses::is_worth_asking(Endpoint& from, const IpAddress& source, TimePoint now) {
  SnoopedAddresses& known = from.addresses;
  if (now >= known.round_began_at + kRound) {
    remove_first(from, known.asked, known.asked.size());
    remove_first(from, known.asked_for_peer, known.asked_for_peer.size());
    known.round_began_at = now;
  }
  return !holds(known.confirmed, source) && !holds(known.asked, source) &&
         !source.is_unspecified() && !source.is_multicast() && !listed_.is_listed(source);
}

void GuestAddresses::probe(Endpoint& from, const IpAddress& source, size_t most_questions) {
  if (from.addresses.asked.size() >= most_questions) return;
  add(from, from.addresses.asked, source);
  ask_owner(queues_, from.mac, source, {});
}

void GuestAddresses::note_answer(Endpoint& from, const IpAddress& address, bool is_router,
                                 TimePoint now) {
  if (!search_.finish(address) && !holds(from.addresses.asked, address)) return;
  forget(address);
  std::vector<IpAddress>& confirmed = from.addresses.confirmed;
  if (confirmed.size() == kMaxAddresses) remove_first(from, confirmed, 1);
  add(from, confirmed, address);
  announcer_.announce({from.mac, address, address, is_router}, now);
  if (neighbours_.find(address) != nullptr) tell_other_guests(from, address, is_router);
}

void GuestAddresses::forget(const IpAddress& address) {
  auto mention = mentions_.lower_bound({address, Qpn{}});
  for (; mention != mentions_.end() && mention->first == address;
       mention = mentions_.erase(mention)) {
    Endpoint& endpoint = *endpoints_.find(mention->second);
    SnoopedAddresses& known = endpoint.addresses;
    std::erase(known.asked, address);
    std::erase(known.asked_for_peer, address);
    if (std::erase(known.confirmed, address) > 0 && !listed_.is_listed(address))
      announcer_.withdraw(address);
    endpoints_.publish(endpoint);
  }
}

void GuestAddresses::forget_all_of(Endpoint& endpoint) {
  SnoopedAddresses& known = endpoint.addresses;
  for (const IpAddress& address : known.confirmed) {
    if (!listed_.is_listed(address)) announcer_.withdraw(address);
  }
  for (auto* list : {&known.confirmed, &known.asked, &known.asked_for_peer})
    remove_first(endpoint, *list, list->size());
}

// They stay confirmed meanwhile, since a guest that does not answer now may do so the next time.
void GuestAddresses::ask_again(Endpoint& endpoint) {
  for (const IpAddress& address : endpoint.addresses.confirmed) {
    if (listed_.is_listed(address)) continue;
    announcer_.withdraw(address);
    search_.start(address, endpoint.mac);
  }
}

void GuestAddresses::ask_all_again() {
  search_.clear();
  ask_again(endpoints_.host());
  for (Endpoint& guest : endpoints_.guests()) ask_again(guest);
}

void GuestAddresses::ask_everyone(const IpAddress& address) {
  if (!listed_.is_listed(address)) search_.start(address, std::nullopt);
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
