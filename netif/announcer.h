// The ARP and neighbour discovery that we send in an endpoint's name. Its QPN, and so its IPoIB
// address, is new at every start, and peers would go on using the old one unless they were told.
#pragma once

#include <map>

#include "datapath/base/ring.h"
#include "datapath/wire/neighbour_discovery.h"
#include "netif/endpoints.h"

namespace ipoib {

// Who has `target`? An announcement is a question about oneself.
struct Question {
  static constexpr size_t kLargestFrame = EthernetHeader::kSize + kEthernetNdSize;

  Mac asker{};
  IpAddress source{};
  IpAddress target{};
  bool is_router = false;

  // As the asker would have written it. Returns the part of `room` that holds the frame.
  MutableBytes write(MutableBytes room) const;
};

class Announcer {
 public:
  // Further addresses work, but peers learn of them only by asking.
  static constexpr size_t kMaxAddresses = 4096;

  // Announces each address that is new.
  void set_host(const HostState& host, TimePoint now);
  bool is_listed(const IpAddress& address) const;
  // Announces every address of the host at carrier, and none without.
  void set_carrier(bool carrier, TimePoint now);

  // For an address that the host does not list. It is forgotten after its last round.
  void announce(const Question& announcement, TimePoint now);
  void withdraw(const IpAddress& address);

  // Asks who has `target`. The answer goes to the host's side, and teaches us on its way.
  void probe(const IpAddress& target, const Endpoint& for_whom);
  // If set, it is asked to probe instead.
  std::function<void(const IpAddress&)> probe_elsewhere;

  void poll(TimePoint now);
  // The next frame that is due. Empty if there is none.
  Packet next(PacketPool& pool);
  TimePoint next_deadline() const { return alarm_.deadline(); }

 private:
  struct Schedule {
    Question announcement{};
    bool is_listed = false;
    TimePoint started_at{};
    size_t sent = 0;
  };

  bool has_carrier_ = false;
  Mac host_mac_{};
  std::map<IpAddress, Schedule> addresses_;
  // When it is full, later rounds and probes make up for what is left out.
  Ring<Question> due_{kMaxAddresses};
  Alarm alarm_;
};

}  // namespace ipoib
