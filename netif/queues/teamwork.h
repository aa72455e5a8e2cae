// How the queues of one link divide the work. With one queue, it has nothing to do.
//
// The first queue has the address that peers know, so it receives all datagrams. It alone joins
// groups, resolves neighbours, serves guests and speaks CM on the wire. A further queue sends the
// host's unicast flows, on its own UD queue pair and its own connections, and receives on its share
// of the peers' connections.
#pragma once

#include "netif/queues/hatch.h"

namespace ipoib {

class Inbound;

class Teamwork {
 public:
  // The most letters, and the most frames, that one turn takes from one hatch.
  static constexpr size_t kBudget = 64;

  Teamwork(QueueSeat seat, ControlPlane& control, const Endpoints& endpoints,
           NeighbourTable& neighbours, Prober& prober);
  Teamwork(const Teamwork&) = delete;
  Teamwork& operator=(const Teamwork&) = delete;

  bool is_shared() const { return seat_.count > 1; }
  bool is_first() const { return seat_.index == 0; }

  // As HostPort::receive(), but each frame goes to the queue that can deal with it.
  bool read_host(HostPort& host, PacketList& frames);
  size_t backlog() const { return held_.size(); }
  // True if the packet is now the first queue's affair.
  bool passes_on(const RxPacket& arrival, const std::optional<IpHeader>& ip);

  // True if anything came.
  bool read_mail(Inbound& inbound, TimePoint now);
  void give_orders(const Orders& orders);
  // The newest, once.
  std::optional<Orders> take_orders() { return std::exchange(received_, std::nullopt); }

  void report(Phase phase);
  bool have_others_reached(Phase phase) const;
  // Call it at the end of each turn.
  void wake_readers();

 private:
  bool send(size_t hatch, const Letter& letter);
  void read(const Letter& letter, TimePoint now);
  bool take_frames(size_t hatch, PacketList& frames);
  bool hand_over_frames();

  QueueSeat seat_;
  ControlPlane& control_;
  Counters& counters_;
  const Endpoints& endpoints_;
  NeighbourTable& neighbours_;
  Prober& prober_;

  // A bit for each hatch.
  uint32_t to_wake_ = 0;
  uint32_t lacks_orders_ = 0;
  std::optional<Orders> given_;
  std::optional<Orders> received_;
  // Frames for the first queue, which has no room for them yet.
  PacketList held_;
  bool has_had_carrier_ = false;
  size_t next_hatch_ = 0;
};

}  // namespace ipoib
