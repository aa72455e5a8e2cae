// The ARP and neighbour discovery that we send in the host's name. Our QPN, and so our IPoIB
// address, is new at every start, and peers would go on using the old one unless they were told.
#pragma once

#include <map>

#include "datapath/base/ring.h"
#include "netif/host_port.h"

namespace ipoib {

class Announcer {
 public:
  // Further addresses work, but peers learn of them only by asking.
  static constexpr size_t kMaxAddresses = 4096;

  // Announces each address that is new.
  void set_host(const HostState& host, TimePoint now);
  // Announces every address at carrier, and none without.
  void set_carrier(bool carrier, TimePoint now);
  // Asks who has `target`. The answer goes to the host, and teaches us on its way.
  void probe(const IpAddress& target);

  void poll(TimePoint now);
  // The next frame that is due, as the host would have written it. Empty if there is none.
  Packet next(PacketPool& pool);
  TimePoint next_deadline() const { return alarm_.deadline(); }

 private:
  struct Schedule {
    size_t sent = 0;
    TimePoint started_at{};
  };

  // An announcement is a question about oneself.
  struct Question {
    IpAddress source;
    IpAddress target;
  };

  void write(Packet& frame, const Question& question) const;

  bool has_carrier_ = false;
  Mac mac_{};
  bool is_router_ = false;
  std::map<IpAddress, Schedule> addresses_;
  // When it is full, later rounds and probes make up for what is left out.
  Ring<Question> due_{kMaxAddresses};
  Alarm alarm_;
};

}  // namespace ipoib
