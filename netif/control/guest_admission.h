// Guests that come and go: which new source MAC gets an endpoint, and what is dropped with a guest.
#pragma once

#include "netif/control/group_selector.h"

namespace ipoib {

class GuestAdmission {
 public:
  GuestAdmission(Tables& tables, GroupSelector& groups) : tables_(tables), groups_(groups) {}

  // The queue has parked the MAC's frames until it hears of the outcome.
  void request(const Mac& mac, unsigned queue, TimePoint now);
  // Call it when HostControl::has_reported() may have a new answer.
  void handle_requests(TimePoint now);
  // With nothing, the adapter has refused.
  void set_qpn(Endpoint& guest, std::optional<Qpn> qpn, TimePoint now);
  // Of the port that leads to the MAC. With none, a guest with that MAC has gone.
  void set_port_mtu(const Mac& mac, std::optional<size_t> mtu, TimePoint now);

 private:
  struct Request {
    Mac mac;
    unsigned queue;
    TimePoint asked_at;
  };

  void handle(const Request& request, TimePoint now);
  std::optional<Drop> validate(const Mac& mac);

  Tables& tables_;
  GroupSelector& groups_;
  // The frames that the queues may park bound these.
  std::deque<Request> requests_;
};

}  // namespace ipoib
