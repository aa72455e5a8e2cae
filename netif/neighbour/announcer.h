// The ARP and neighbour discovery that we send to the fabric in an endpoint's name. Its QPN, and so
// its IPoIB address, is new at every start, and peers would go on using the old one unless told.
//
// These frames pass none of the host's filters. So a caller names only an address that its owner
// has just answered for.
#pragma once

#include <map>

#include "datapath/base/ring.h"
#include "netif/neighbour/endpoints.h"
#include "netif/neighbour/probe.h"

namespace ipoib {

class Announcer {
 public:
  // Further addresses work, but peers learn of them only by asking.
  static constexpr size_t kMaxAddresses = 4096;

  explicit Announcer(const Endpoint& host) : host_(host) {}

  // Carrier starts with a hello, which tells peers that we have started afresh even if we may
  // announce no address. Nothing is sent without carrier.
  void set_carrier(bool carrier, TimePoint now);

  // Sends it three times, since datagrams can be lost.
  void announce(const NeighbourProbe& announcement, TimePoint now);
  void withdraw(const IpAddress& address) { schedules_.erase(address); }
  // Sends it once.
  void send(const NeighbourProbe& question);

  void poll(TimePoint now);
  // The next that is due.
  std::optional<NeighbourProbe> pop() { return due_.take(); }
  TimePoint next_deadline() const { return timer_.deadline(); }

 private:
  struct Schedule {
    NeighbourProbe announcement{};
    TimePoint started_at{};
    size_t sent = 0;
  };

  // False once it has had its last round.
  bool advance(Schedule& schedule, TimePoint now);

  const Endpoint& host_;
  bool has_carrier_ = false;
  std::optional<Schedule> hello_;
  std::map<IpAddress, Schedule> schedules_;
  // When it is full, later rounds and probes make up for what is left out.
  Ring<NeighbourProbe> due_{kMaxAddresses + 1};
  Timer timer_;
};

}  // namespace ipoib
