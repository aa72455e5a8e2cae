// The middle stage of the send path, which decides when each packet goes.
//
//   Intake ─ Admission ─┬─────────────────────────────────────┬─ Codel ─ Sender
//                       └─ its next hop's backlog, by flow ───┘
//
// A packet goes at once unless its next hop is unresolved, its send queue is at its byte limit, or
// the turn has sent enough. Otherwise next hops take turns, and so do the flows of each.
#pragma once

#include "netif/tx/codel.h"
#include "netif/tx/intake.h"
#include "netif/tx/recent_flows.h"
#include "netif/tx/run.h"
#include "netif/tx/sender.h"

namespace ipoib {

class Scheduler {
 public:
  // Every query and handshake ends sooner. Past this, what waits for a next hop is dropped.
  static constexpr Duration kLongestWait = 5s;
  // The cost that one turn sends: enough to share a doorbell, and still in cache when it is sent.
  static constexpr int64_t kTurnBudget = int64_t{128} * 1024;

  Scheduler(const QueueContext& queue, HopCache& hops, ConnectionTable& connections);

  // True if a packet moved.
  bool poll(TimePoint now);
  TimePoint next_deadline(TimePoint now) const;
  // Sends what waits for the hop. Call it as each answer comes, since the next message may void it.
  void release(Hop& hop, TimePoint now);

  // The Interface has answered about a source MAC that was new.
  void admit_guest(const Mac& mac, TimePoint now);
  void refuse_guest(const Mac& mac, Drop reason) { classifier_.refuse_guest(mac, reason); }

  // Packets that have been read and not yet given to a send queue.
  size_t backlog() const;
  // Whether any of them may yet go to another thread, and whether any waits in a ring to this one.
  bool has_outgoing() const {
    return intake_.unclassified() + classifier_.backlog() + handover_.backlog() > 0;
  }
  bool has_incoming() const { return handover_.has_incoming(); }

 private:
  // Why a next hop cannot send.
  enum class Wait { kNone, kUdRoom, kRcRoom, kEgress };

  bool place_all(Input& input, TimePoint now);
  Hop& follow_aliases(const Packet& packet, TimePoint now);
  bool pass_directly(Input& input, const Mac& addressed, Hop& hop, TimePoint now);
  void pass_plain_followers(PacketList& packets, const Run& run, Hop& hop, SendQueue& queue,
                            size_t mtu, TimePoint now);
  bool admit_first(Input& input, Hop& hop, TimePoint now);
  bool pass_as_sparse(PacketList& packets, Hop& hop, Flow* flow, TimePoint now);
  void enlist(Hop& hop, const Packet& packet, TimePoint now);
  void enqueue(Packet packet, Hop& hop, Flow* flow, TimePoint now);
  void enqueue_admitted(PacketList& packets, TimePoint now);
  bool is_stalled(const Packet& packet, Hop& hop, TimePoint now);

  void serve(TimePoint now);
  bool others_wait_with(const Hop& hop, TimePoint now);
  void serve_faster_than(const SendQueue& ud, TimePoint now);
  Wait serve_hop(Hop& hop, bool is_its_turn, TimePoint now);
  Packet remove_first(Hop& hop, Flow& flow);
  Packet dequeue(Hop& hop, Flow& flow, TimePoint now);
  bool transmit(Packet packet, Hop& hop, const Egress& egress, TimePoint now);
  void count_delay(Hop& hop, Duration delay);

  void take_backlog(Hop& hop, PacketList& packets, TimePoint now);
  void drop_backlog(Hop& hop, Drop reason, TimePoint now);
  void readdress_backlog(Hop& hop, TimePoint now);
  void reclaim_buffers(TimePoint now);
  bool are_buffers_short() const {
    return queue_.datapath.pool().large_left() <= Intake::kReservedBuffers;
  }

  QueueContext queue_;
  HopCache& hops_;
  const ConnectionTable& connections_;
  FlowQueues flows_;
  RoundRobin<Hop> round_;
  Codel codel_;
  RecentFlows recent_flows_;

  // What this turn may still send.
  int64_t budget_ = 0;
  // Whether the last turn ended before every next hop had been served.
  bool is_contended_ = false;
  // When to look again at a next hop that waits for something other than a completion.
  TimePoint look_at_ = kNever;
  TimePoint short_since_ = kNever;
  // It is only compared.
  const Hop* last_to_wait_for_ud_ = nullptr;
  TimePoint ud_is_shared_until_{};
  // Packets that have left a backlog, in all.
  uint64_t dequeued_ = 0;

  PacketList unparked_;
  Handover handover_{queue_};
  Classifier classifier_{queue_, handover_, unparked_};
  Intake intake_{queue_, handover_, classifier_};
  Sender sender_;
};

}  // namespace ipoib
