#include "netif/bridge/guest_addresses.h"

#include "netif/host_delivery.h"

namespace ipoib {
namespace {

bool holds(const std::vector<IpAddress>& addresses, const IpAddress& address) {
  return std::ranges::find(addresses, address) != addresses.end();
}

}  // namespace

void GuestAddresses::note_source(Endpoint& from, const IpAddress& source, bool resolves_addresses,
                                 TimePoint now) {
  AddressStudy& study = from.study;
  if (is_familiar(study, source.bytes(), now)) return;
  if (now >= study.round_began_at + kRound) {
    study.asked.clear();
    study.round_began_at = now;
  }
  if (study.asked.size() >= kQuestionsPerRound * (resolves_addresses ? 2 : 1) ||
      source.is_unspecified() || source.is_multicast() || listed_.is_listed(source)) {
    return;
  }
  study.asked.push_back(source);
  ask_owner(host_, from.mac, source, counters_);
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
  std::array<uint8_t, Question::kLargestFrame> room;
  const MutableBytes frame = Question{guest.mac, address, address, is_router}.write(room);
  // Under the guest's own MAC, it would teach the bridge that the guest is on our port.
  store_bytes(frame, Mac::kSize, kLinkMac.bytes);
  tell_host(host_, frame, Count::kRxGenerated, counters_);
}

}  // namespace ipoib
