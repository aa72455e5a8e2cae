// The last stage of the send path. It chooses UD or RC for a next hop, fits each packet to that
// MTU, and gives it to the send queue.
#pragma once

#include "cm/connection_table.h"
#include "netif/tx/handover.h"
#include "netif/tx/hop_cache.h"

namespace ipoib {

// Where a next hop's packets go just now. It is valid until the scheduler's turn ends.
struct Egress {
  enum class Kind : uint8_t {
    // They have to wait.
    kPending,
    // They belong to the next hop with the MAC that Hop::resolved gives.
    kAlias,
    // They need no send queue, since they are dropped or go back to the host.
    kNowhere,
    kUd,
    kRc,
  };

  bool has_room() const {
    return kind == Kind::kNowhere || (queue != nullptr && queue->has_room());
  }

  Kind kind = Kind::kPending;
  SendQueue* queue = nullptr;
  // Also one that is not established.
  const Connection* connection = nullptr;
  size_t mtu = 0;
};

class Sender {
 public:
  // The host remembers a smaller MTU for ten minutes, and a peer's outage is usually shorter.
  static constexpr Duration kConnectionGrace = 30s;

  Sender(const QueueContext& queue, HopCache& hops, ConnectionTable& connections,
         Handover& handover)
      : queue_(queue), hops_(hops), connections_(connections), handover_(handover) {}

  // `packet` is for `hop`. The result holds for all of its data, or else for all its ARP and ND.
  Egress find_egress(const Packet& packet, Hop& hop, TimePoint now);
  // Whether the packet has to wait for a connection that is forming, though smaller ones need not.
  static bool awaits_connection(const Packet& packet, const Egress& egress) {
    return egress.kind == Egress::Kind::kUd && egress.connection != nullptr &&
           is_too_big_for_now(packet, egress);
  }
  // False if it did not go to a send queue, and has been counted.
  bool send(Packet packet, Hop& hop, const Egress& egress, TimePoint now);
  void count_drops(Hop& hop, Drop reason, size_t count = 1) {
    queue_.counters.add(reason, count);
    hop.totals.drops += count;
  }

 private:
  static bool is_too_big_for_now(const Packet& packet, const Egress& egress);
  const Connection* connection_for(const PacketMeta& meta, Hop& hop, TimePoint now);
  bool may_change_transport(Hop& hop, TimePoint now);
  bool refuse_as_too_big(Packet& packet, Hop& hop, const Egress& egress, TimePoint now);
  void post(Packet packet, const Hop& hop, SendQueue& queue, TimePoint now);
  void turn_back(Packet packet, const Mac& to);

  QueueContext queue_;
  HopCache& hops_;
  ConnectionTable& connections_;
  Handover& handover_;
  // Queues start apart, so that they seldom use one ID at the same time.
  uint16_t spare_fragment_id_ =
      static_cast<uint16_t>(hash_combine(0, raw(queue_.datapath.datagram_channel().qpn())));
};

}  // namespace ipoib
