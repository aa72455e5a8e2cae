// The last stage of the send path. It chooses UD or RC for a packet, fits the packet to that MTU,
// and gives it to the send queue.
#pragma once

#include "cm/connection_table.h"
#include "netif/tx/handover.h"
#include "netif/tx/hop_cache.h"
#include "netif/tx/recent_flows.h"

namespace ipoib {

enum class Verdict {
  // Sent, or dropped and counted.
  kConsumed,
  kUdFull,
  kRcFull,
  // It has to wait with its next hop.
  kUnresolved,
  kAliased,
};

class Sender {
 public:
  // The host remembers a smaller MTU for ten minutes, and a peer's outage is usually shorter.
  static constexpr Duration kConnectionGrace = 30s;

  Sender(const QueueContext& queue, HopCache& hops, ConnectionTable& connections,
         Handover& handover, RecentFlows& recent_flows)
      : queue_(queue),
        hops_(hops),
        connections_(connections),
        handover_(handover),
        recent_flows_(recent_flows) {}

  // Consumes the first of `packets`, whose next hop is `hop`, or leaves it there. Those after it
  // may go with it.
  Verdict send_first(PacketList& packets, Hop& hop, TimePoint now);
  Verdict drop_first(PacketList& packets, Drop reason);

 private:
  Verdict send_to_fabric(PacketList& packets, Hop& hop, TimePoint now);
  const Connection* connection_for(const PacketMeta& meta, Hop& hop, TimePoint now);
  // Plans the segments of the first of `packets`. Where it cannot go in segments, gives a verdict.
  std::optional<Verdict> plan_first(PacketList& packets, const Hop& hop,
                                    const Connection* connection, size_t mtu, TimePoint now);
  void post(Packet packet, const Hop& hop, SendQueue& queue, TimePoint now);
  Verdict turn_back(Packet packet, const Mac& to);

  QueueContext queue_;
  HopCache& hops_;
  ConnectionTable& connections_;
  Handover& handover_;
  RecentFlows& recent_flows_;
  // Queues start apart, so that they seldom use one ID at the same time.
  uint16_t spare_fragment_id_ =
      static_cast<uint16_t>(hash_combine(0, raw(queue_.datapath.datagram_channel().qpn())));
};

}  // namespace ipoib
