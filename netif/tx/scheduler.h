// The middle stage of the send path, which decides when each packet goes.
//
//   Classifier ─ staged ─┬────────────────────────────┬─ Sender
//                        └─ waiting with its next hop ┘
//
// A packet waits with its next hop while that is being resolved, and others pass. When the place
// that a packet needs is full, it stays staged, and nothing more is read from the host for a while.
#pragma once

#include "netif/tx/classifier.h"
#include "netif/tx/host_hold.h"
#include "netif/tx/sender.h"

namespace ipoib {

class Scheduler {
 public:
  // Every query and handshake ends sooner. Past this, what waits for a next hop is dropped.
  static constexpr Duration kLongestWait = 5s;

  Scheduler(const QueueContext& queue, HopCache& hops, ConnectionTable& connections);

  // True if a packet moved.
  bool poll(TimePoint now);
  TimePoint next_deadline(TimePoint now) const;
  // Sends what waits for the hop. Call it as each answer comes, since the next message may void it.
  bool release(Hop& hop, TimePoint now);

  Classifier& classifier() { return classifier_; }
  // Packets that have been read and not yet given to a send queue.
  size_t backlog() const;
  // Whether any of them may yet go to another thread, and whether any waits in a ring to this one.
  bool has_outgoing() const { return classifier_.backlog() + handover_.backlog() > 0; }
  bool has_incoming() const { return handover_.has_incoming(); }

 private:
  bool refill_staged(TimePoint now);
  bool place_all(PacketList& staged, TimePoint now);
  bool place_first(PacketList& staged, TimePoint now);
  bool wait_with_hop(PacketList& staged, Hop& hop, TimePoint now);
  bool hold_or_shed(PacketList& staged, Drop reason, TimePoint now);
  bool release_all(TimePoint now);
  void readdress_waiting(Hop& hop);

  QueueContext queue_;
  HopCache& hops_;

  PacketList from_host_;
  // They waited for a MAC which proved to be an alias, so they go before any from the host.
  PacketList readdressed_;
  // From the Interface. Apart, so that a probe is never behind the packets that wait for its
  // answer.
  PacketList injected_;
  std::vector<Hop*> waiting_hops_;

  HostHold hold_;
  TimePoint behind_since_ = kNever;
  RecentFlows recent_flows_;
  Handover handover_{queue_};
  Classifier classifier_{queue_, handover_, from_host_};
  Sender sender_;
};

}  // namespace ipoib
