#include "netif/bridge/guest_addresses.h"

#include "netif/host/delivery.h"

namespace ipoib {
namespace {

bool holds(const std::vector<IpAddress>& addresses, const IpAddress& address) {
  return std::ranges::find(addresses, address) != addresses.end();
}

}  // namespace

void GuestAddresses::note_sent(Endpoint& from, const IpAddress& source, const Mac& next_hop,
                               TimePoint now) {
  if (!is_worth_asking(from.study, source, now)) return;
  const Neighbour* peer = source.is_v6() ? nullptr : neighbours_.find(next_hop);
  const auto asker = peer != nullptr ? closest_to(source, peer->ips) : std::nullopt;
  if (!asker) return probe(from, source, kQuestionsPerRound);

  std::vector<IpAddress>& asked = from.study.asked_for_peer;
  if (asked.size() == kQuestionsPerRound) return;
  asked.push_back(source);
  const NeighbourProbe question{
      .asker = next_hop, .source = *asker, .target = source, .to = from.mac};
  std::array<uint8_t, NeighbourProbe::kLargestFrame> room;
  tell_host(host_, question.write(room), Count::kRxGenerated, counters_);
}

void GuestAddresses::note_resolving(Endpoint& from, const IpAddress& source, TimePoint now) {
  if (is_worth_asking(from.study, source, now)) probe(from, source, 2 * kQuestionsPerRound);
}

bool GuestAddresses::is_worth_asking(AddressStudy& study, const IpAddress& source,
                                     TimePoint now) const {
  if (now >= study.round_began_at + kRound) {
    study.asked.clear();
    study.asked_for_peer.clear();
    study.round_began_at = now;
  }
  return !holds(study.confirmed, source) && !holds(study.asked, source) &&
         !source.is_unspecified() && !source.is_multicast() && !listed_.is_listed(source);
}

void GuestAddresses::probe(Endpoint& from, const IpAddress& source, size_t most_questions) {
  if (from.study.asked.size() >= most_questions) return;
  from.study.asked.push_back(source);
  ask_owner(host_, from.mac, source, {}, counters_);
}

void GuestAddresses::note_answer(Endpoint& from, const IpAddress& address, bool is_router,
                                 TimePoint now) {
  if (!holds(from.study.asked, address)) return;
  forget(address);
  std::vector<IpAddress>& confirmed = from.study.confirmed;
  if (confirmed.size() == kMaxAddresses) confirmed.erase(confirmed.begin());
  confirmed.push_back(address);
  announcer_.announce({from.mac, address, address, is_router}, now);
  if (neighbours_.find(address) != nullptr) tell_other_guests(from, address, is_router);
}

void GuestAddresses::forget(const IpAddress& address) {
  const auto forget_at = [&](Endpoint& endpoint) {
    std::erase(endpoint.study.asked, address);
    std::erase(endpoint.study.asked_for_peer, address);
    if (std::erase(endpoint.study.confirmed, address) > 0 && !listed_.is_listed(address)) {
      announcer_.withdraw(address);
    }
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
  tell_host(host_, frame, Count::kRxGenerated, counters_);
}

}  // namespace ipoib
