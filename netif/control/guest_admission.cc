#include "netif/control/guest_admission.h"

namespace ipoib {

void GuestAdmission::request(const Mac& mac, unsigned queue, TimePoint now) {
  requests_.push_back({mac, queue, now});
  handle_requests(now);
}

// A new source MAC may be the host's own, which the user has just changed.
void GuestAdmission::handle_requests(TimePoint now) {
  for (; !requests_.empty() && tables_.host.has_reported(requests_.front().asked_at);
       requests_.pop_front()) {
    handle(requests_.front(), now);
  }
}

void GuestAdmission::handle(const Request& request, TimePoint now) {
  Endpoints& endpoints = tables_.endpoints;
  if (const Endpoint* known = endpoints.find(request.mac)) return endpoints.publish(*known);
  const std::optional<Drop> refusal = validate(request.mac);
  Endpoint* guest = refusal ? nullptr : endpoints.admit(request.mac, now);
  if (guest == nullptr) {
    return tables_.queues.send(request.queue,
                               GuestRefused{request.mac, refusal.value_or(Drop::kTxTooManyGuests)});
  }
  tables_.guest_addresses.forget_all_of(*guest);
  groups_.note_new_guest(*guest, now);
}

std::optional<Drop> GuestAdmission::validate(const Mac& mac) {
  if (!mac.names_an_interface()) return Drop::kTxMalformed;
  // It came from the fabric, so some Ethernet is bridged to the fabric twice.
  if (mac == kUnknownSenderMac || mac == kLinkMac || tables_.neighbours.find(mac) != nullptr ||
      tables_.endpoints.find_by_any_name(mac) != nullptr) {
    return Drop::kTxLooped;
  }
  if (tables_.control.broadcast() == nullptr) return Drop::kTxNoCarrier;
  return std::nullopt;
}

void GuestAdmission::set_qpn(Endpoint& guest, std::optional<Qpn> qpn, TimePoint now) {
  if (!qpn) return tables_.endpoints.refuse(guest, now);
  tables_.endpoints.set_qpn(guest, *qpn);
  tables_.guest_addresses.ask_again(guest);
}

void GuestAdmission::set_port_mtu(const Mac& mac, std::optional<size_t> mtu, TimePoint now) {
  Endpoints& endpoints = tables_.endpoints;
  Endpoint* guest = endpoints.find(mac);
  const bool was_gone = guest != nullptr && guest->gone_at;
  endpoints.set_port_mtu(mac, mtu);
  if (guest == nullptr || guest == &endpoints.host() || was_gone == !mtu) return;
  if (mtu) return groups_.note_new_guest(*guest, now);
  endpoints.note_gone(*guest, now);
  tables_.guest_addresses.forget_all_of(*guest);
  groups_.note_guest_gone(*guest, now);
}

}  // namespace ipoib
