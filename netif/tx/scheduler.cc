#include "netif/tx/scheduler.h"

#include "netif/offload/gso.h"

namespace ipoib {
namespace {

constexpr Duration kWaitTick = kPatience / 4;
// The UD queue counts as held up by the link for this long after it last moved.
constexpr Duration kLongestYield = 10ms;

// What turns are paid in. It has about InfiniBand's own headers.
int64_t wire_size(const Packet& packet) { return std::ssize(packet.bytes()) + 64; }

}  // namespace

Scheduler::Scheduler(const QueueContext& queue, HopCache& hops, ConnectionTable& connections)
    : queue_(queue),
      hops_(hops),
      connections_(connections),
      codel_(!queue.host.rings().push_back),
      sender_(queue, hops, connections, handover_) {}

bool Scheduler::poll(TimePoint now) {
  const uint64_t dequeued_before = dequeued_;
  // If reading kept up with a turn that cannot send it all, a backlog would stand here for good,
  // and its packets would have left the CPU's cache before they were sent.
  const size_t bulk_budget = is_contended_ && budget_ <= 0 ? kTurnBudget / 4 : kTurnBudget;
  budget_ = kTurnBudget;
  // Many busy peers make them short too, but only for moments.
  short_since_ = are_buffers_short() ? std::min(short_since_, now) : kNever;
  if (short_since_ <= now - kPatience || !queue_.datapath.pool().has_large()) reclaim_buffers(now);
  bool moved = intake_.poll(
      kTurnBudget, bulk_budget, [&](Input& input) { return place_all(input, now); }, now);
  serve(now);
  queue_.datapath.flush();
  moved |= handover_.flush();
  return moved || dequeued_ != dequeued_before;
}

TimePoint Scheduler::next_deadline(TimePoint now) const {
  return std::min(
      {intake_.next_deadline(now), look_at_, are_buffers_short() ? now + kWaitTick : kNever});
}

size_t Scheduler::backlog() const {
  size_t packets = intake_.backlog() + classifier_.backlog() + handover_.backlog();
  round_.for_each([&](const Hop& hop) { packets += hop.backlog.packets; });
  return packets;
}

void Scheduler::admit_guest(const Mac& mac, TimePoint now) {
  classifier_.admit_guest(mac, now);
  enqueue_admitted(unparked_, now);
}

bool Scheduler::place_all(Input& input, TimePoint now) {
  const size_t before = input.staged.size();
  while (!input.staged.empty()) {
    const Packet& packet = input.staged.front();
    const Mac addressed = packet.meta().next_hop;
    Hop& hop = follow_aliases(packet, now);
    // A hop that is being looked up may turn out to be the last one under another MAC.
    const bool is_known = hop.resolved.kind != ResolvedHop::Kind::kPending &&
                          hop.resolved.kind != ResolvedHop::Kind::kAlias;
    if (is_known && is_data(packet.meta(), packet.bytes())) input.admission.note_packet(&hop, now);
    if (!pass_directly(input, addressed, hop, now) && !admit_first(input, hop, now)) break;
  }
  return input.staged.size() != before;
}

// A hop with a backlog keeps what comes for it, so that all of it is readdressed in order.
Hop& Scheduler::follow_aliases(const Packet& packet, TimePoint now) {
  for (;;) {
    Hop& hop = hops_.hop_of(packet);
    if (!hop.is_empty() || hops_.resolve(packet, hop, now).kind != ResolvedHop::Kind::kAlias)
      return hop;
    packet.meta().next_hop = hop.resolved.mac;
  }
}

// While nobody waits for a turn there is nothing to choose. `addressed` is the MAC that the first
// packet had before its aliases were followed. True if any packet went.
bool Scheduler::pass_directly(Input& input, const Mac& addressed, Hop& hop, TimePoint now) {
  if (is_contended_ || hop.turn.is_listed || budget_ <= 0) return false;
  PacketList& packets = input.staged;
  const size_t before = packets.size();
  const Run run(packets.front(), addressed);
  const Egress egress = sender_.find_egress(packets.front(), hop, now);
  const auto may_go = [&](const Packet& packet) {
    return budget_ > 0 && egress.has_room() && !Sender::awaits_connection(packet, egress);
  };
  for (bool goes = may_go(packets.front()); goes;
       goes = !packets.empty() && may_go(packets.front()) &&
              run.take(packets.front().meta(), packets.front().bytes())) {
    recent_flows_.note(packets.front());
    if (transmit(packets.pop(), hop, egress, now) && !packets.empty())
      pass_plain_followers(packets, run, hop, *egress.queue, egress.mtu, now);
  }
  if (packets.size() == before) return false;
  input.admission.end_hold(now);
  return true;
}

// A packet that goes as it is, and has not waited, needs nothing of transmit() but its sums. Those
// are made once for all of them. Call it straight after a packet of the run has gone to `queue`.
[[gnu::flatten]] void Scheduler::pass_plain_followers(PacketList& packets, const Run& run, Hop& hop,
                                                      SendQueue& queue, size_t mtu, TimePoint now) {
  if (recent_flows_.is_needed() || !codel_.is_quiet(now)) return;
  const size_t before = packets.size();
  int64_t budget = budget_;
  const auto prepare = [&, target = hop.target](PacketBuffer& packet) {
    PacketMeta& meta = packet.meta;
    if (budget <= 0 || meta.queued_at != now || !meta.ip || meta.offload.needs_checksum ||
        !goes_whole(*meta.ip, meta.offload, mtu) || !run.take(meta, packet.contents)) {
      return false;
    }
    meta.target = target;
    budget -= static_cast<int64_t>(cost_of(packet.contents.size()));
    return true;
  };
  hop.totals.bytes += queue.push_followers(packets, prepare, now);
  const size_t count = before - packets.size();
  if (count == 0) return;
  budget_ = budget;
  hop.transport_end = queue.pushed();
  hop.totals.frames += count;
  queue_.counters.add(Count::kTxQueueFrames, count);
}

// False if the packet has to stay staged.
bool Scheduler::admit_first(Input& input, Hop& hop, TimePoint now) {
  const Packet& packet = input.staged.front();
  Backlog& backlog = hop.backlog;
  Flow* flow = flows_.find(backlog, packet.meta());
  const bool is_sparse = flow == nullptr || (flow->is_sparse() && !intake_.is_bulk(input));
  if (is_sparse && pass_as_sparse(input.staged, hop, flow, now)) {
    input.admission.end_hold(now);
    return true;
  }

  // A flow that adds to a queue belongs on a ring that can be left unread.
  Steering* steering = intake_.steering();
  if (steering != nullptr && input.index == 0 && flow != nullptr && !flow->is_empty() &&
      flow->cost >= (is_within_share(backlog.packets, backlog.large_packets, 1)
                         ? Steering::kHeavy
                         : Steering::kHeavy / 4)) {
    steering->move(packet.meta().flow, packet.meta().next_hop, now);
  }

  const Admission::Verdict verdict = input.admission.admit(
      {backlog, flow, intake_.is_bulk(input), intake_.is_one_peers(input),
       steering != nullptr && steering->has_moved(packet.meta().flow),
       std::max(hop.mean_wait, now - hop.progress_at)},
      [&] { return is_stalled(packet, hop, now); }, now);
  if (verdict == Admission::Verdict::kHold) return false;

  if (verdict != Admission::Verdict::kAccept) {
    const bool is_resolved = hop.resolved.kind == ResolvedHop::Kind::kFabric;
    sender_.count_drops(hop, is_resolved ? Drop::kTxPeerStalled : Drop::kTxNeighbourQueueFull);
  }
  if (verdict == Admission::Verdict::kDisplace) remove_first(hop, *backlog.longest);
  recent_flows_.note(packet);
  Packet taken = input.staged.pop();
  if (verdict != Admission::Verdict::kShed) enqueue(std::move(taken), hop, flow, now);
  return true;
}

// A sparse flow's short packet waits neither for its next hop's turn nor for the byte limit. It
// is paid for from that turn. A flow that we read as fast as it comes looks sparse too, so the send
// queue has its own bound.
bool Scheduler::pass_as_sparse(PacketList& packets, Hop& hop, Flow* flow, TimePoint now) {
  const Packet& packet = packets.front();
  if (packet.bytes().size() > PacketPool::kSmallFrame ||
      (hop.turn.is_listed && hop.turn.deficit <= -kQuantum * 2)) {
    return false;
  }
  const Egress egress = sender_.find_egress(packet, hop, now);
  if (egress.queue == nullptr || !egress.queue->admits_urgent() ||
      Sender::awaits_connection(packet, egress)) {
    return false;
  }
  enlist(hop, packet, now);
  flows_.note_passed(hop.backlog, flow, packet);
  recent_flows_.note(packet);
  transmit(packets.pop(), hop, egress, now);
  return true;
}

void Scheduler::enlist(Hop& hop, const Packet& packet, TimePoint now) {
  if (hop.is_empty()) {
    hop.progress_at = now;
    hop.mean_wait = {};
    hop.waiting_since_mark = recent_flows_.mark();
  }
  if (!hop.turn.is_listed) round_.add(hop, intake_.is_bulk(intake_.input_of(packet.meta())));
  recent_flows_.set_needed(true);
}

void Scheduler::enqueue(Packet packet, Hop& hop, Flow* flow, TimePoint now) {
  enlist(hop, packet, now);
  Input& input = intake_.input_of(packet.meta());
  if (input.waiting == 0) input.progress_at = now;
  input.waiting += cost_of(packet);
  packet.meta().admitted_at = now;
  flows_.push(hop.backlog, flow, std::move(packet));
}

// These have been within a share already, and are older than any that is staged.
void Scheduler::enqueue_admitted(PacketList& packets, TimePoint now) {
  while (!packets.empty()) {
    Hop& hop = follow_aliases(packets.front(), now);
    Flow* flow = flows_.find(hop.backlog, packets.front().meta());
    recent_flows_.note(packets.front());
    enqueue(packets.pop(), hop, flow, now);
  }
}

// UD is shared by all peers and waits for none of them, so it never stalls.
bool Scheduler::is_stalled(const Packet& packet, Hop& hop, TimePoint now) {
  const Egress egress = sender_.find_egress(packet, hop, now);
  if (egress.kind == Egress::Kind::kRc)
    return egress.queue->has_made_no_progress_for(kPatience, now);
  const bool is_waiting =
      egress.kind == Egress::Kind::kPending || Sender::awaits_connection(packet, egress);
  return is_waiting && now >= hop.progress_at + kPatience;
}

void Scheduler::release(Hop& hop, TimePoint now) {
  if (!hop.is_empty()) serve_hop(hop, false, now);
}

void Scheduler::serve(TimePoint now) {
  const auto forget_flows = [this](Hop& hop) { flows_.current(hop.backlog); };
  const SendQueue* full_ud = nullptr;
  look_at_ = kNever;
  while (Hop* hop = round_.current(forget_flows)) {
    if (budget_ <= 0) break;
    const Wait wait = serve_hop(*hop, true, now);
    if (wait == Wait::kNone) continue;

    round_.skip_current();
    if (wait == Wait::kEgress) look_at_ = now + kWaitTick;
    if (wait == Wait::kUdRoom && others_wait_with(*hop, now)) {
      full_ud = hop->datagrams;
      break;
    }
  }
  is_contended_ = full_ud != nullptr || round_.has_members();
  round_.resume();
  if (full_ud != nullptr) {
    look_at_ = now + kLongestYield;
    serve_faster_than(*full_ud, now);
  }
  recent_flows_.set_needed(round_.has_members());
}

// An adapter shares its link among queue pairs, so the peers on UD would get one share between
// them. While several of them take turns at a queue that moves, connections wait for their turn
// too.
bool Scheduler::others_wait_with(const Hop& hop, TimePoint now) {
  const Hop* const last = std::exchange(last_to_wait_for_ud_, &hop);
  if (last != nullptr && last != &hop) ud_is_shared_until_ = now + kPatience;
  return now < ud_is_shared_until_ && !hop.datagrams->has_made_no_progress_for(kLongestYield, now);
}

// On a busy link all queue pairs move alike. If UD is much slower, one of its peers is the cause.
void Scheduler::serve_faster_than(const SendQueue& ud, TimePoint now) {
  round_.for_each([&](Hop& hop) {
    if (hop.is_empty() || hop.transport != Hop::Transport::kRc) return;
    const Connection* connection = connections_.find_established(hop.connection_id);
    if (connection != nullptr &&
        4 * connection->channel->queue()->time_per_byte() < ud.time_per_byte())
      serve_hop(hop, false, now);
  });
}

// Sends until the hop is empty or cannot go on, or, in its turn, until that or the budget is spent.
Scheduler::Wait Scheduler::serve_hop(Hop& hop, bool is_its_turn, TimePoint now) {
  Backlog& backlog = hop.backlog;
  Egress egress;
  bool is_for_arp = true;
  Wait wait = Wait::kNone;
  while (!hop.is_empty() && (!is_its_turn || (hop.turn.deficit > 0 && budget_ > 0))) {
    const bool is_arp = !backlog.arp_and_nd.is_empty();
    Flow* flow = is_arp ? &backlog.arp_and_nd : flows_.current(backlog);
    if (flow == nullptr) {
      wait = Wait::kEgress;
      break;
    }
    if (std::exchange(is_for_arp, is_arp))
      egress = sender_.find_egress(flow->packets.front(), hop, now);
    if (!egress.has_room()) {
      wait = egress.queue == nullptr            ? Wait::kEgress
             : egress.kind == Egress::Kind::kUd ? Wait::kUdRoom
                                                : Wait::kRcRoom;
      break;
    }
    if (Sender::awaits_connection(flow->packets.front(), egress)) {
      backlog.flows.skip_current();
      continue;
    }

    flow->turn.deficit -= wire_size(flow->packets.front());
    transmit(dequeue(hop, *flow, now), hop, egress, now);
    if (!is_arp) flows_.end_visit(backlog, *flow);
  }
  backlog.flows.resume();

  if (wait != Wait::kEgress) return wait;
  if (egress.kind == Egress::Kind::kAlias) {
    readdress_backlog(hop, now);
  } else if (now >= hop.progress_at + kLongestWait) {
    const bool is_resolved = hop.resolved.kind == ResolvedHop::Kind::kFabric;
    drop_backlog(hop, is_resolved ? Drop::kTxPeerStalled : hop.resolved.loss, now);
  }
  return hop.is_empty() ? Wait::kNone : wait;
}

Packet Scheduler::remove_first(Hop& hop, Flow& flow) {
  Packet packet = FlowQueues::pop(hop.backlog, flow);
  intake_.input_of(packet.meta()).waiting -= cost_of(packet);
  return packet;
}

Packet Scheduler::dequeue(Hop& hop, Flow& flow, TimePoint now) {
  Packet packet = remove_first(hop, flow);
  Input& input = intake_.input_of(packet.meta());
  if (input.waiting < Intake::kReadAhead || intake_.is_one_peers(input)) input.progress_at = now;
  hop.progress_at = now;
  hop.mean_wait += (now - packet.meta().admitted_at - hop.mean_wait) / 16;
  ++dequeued_;
  return packet;
}

// False unless it went to a send queue.
[[gnu::always_inline]] inline bool Scheduler::transmit(Packet packet, Hop& hop,
                                                       const Egress& egress, TimePoint now) {
  const size_t size = packet.bytes().size();
  const Duration delay = now - packet.meta().queued_at;
  budget_ -= static_cast<int64_t>(cost_of(size));
  if (hop.turn.is_listed)
    hop.turn.deficit = std::max(hop.turn.deficit - wire_size(packet), -kQuantum * 2);

  if (egress.queue != nullptr && !packet.meta().is_arp_or_nd) {
    const Codel::Verdict verdict = codel_.judge(packet, delay, now);
    if (verdict == Codel::Verdict::kDrop) {
      sender_.count_drops(hop, Drop::kTxStandingQueue);
      return false;
    }
    if (verdict == Codel::Verdict::kMarked) {
      queue_.counters.add(Count::kTxMarked);
      ++hop.totals.marks;
    }
  }
  if (!sender_.send(std::move(packet), hop, egress, now)) return false;
  ++hop.totals.frames;
  hop.totals.bytes += size;
  queue_.counters.add(Count::kTxQueueFrames);
  if (delay > 0s) count_delay(hop, delay);
  return true;
}

void Scheduler::count_delay(Hop& hop, Duration delay) {
  Counters& counters = queue_.counters;
  hop.totals.delay += delay;
  counters.add(Count::kTxQueueDelay, delay / 1us);
  if (delay > 1ms) counters.add(Count::kTxQueueDelayOver1ms);
  if (delay > 10ms) counters.add(Count::kTxQueueDelayOver10ms);
  if (delay > 100ms) counters.add(Count::kTxQueueDelayOver100ms);
}

void Scheduler::take_backlog(Hop& hop, PacketList& packets, TimePoint now) {
  Backlog& backlog = hop.backlog;
  for (Flow* flow = &backlog.arp_and_nd; flow != nullptr; flow = flows_.current(backlog)) {
    while (!flow->is_empty()) packets.push(dequeue(hop, *flow, now));
  }
}

void Scheduler::drop_backlog(Hop& hop, Drop reason, TimePoint now) {
  PacketList packets;
  take_backlog(hop, packets, now);
  sender_.count_drops(hop, reason, packets.size());
}

// The host may have learnt the new MAC meanwhile, and sent later packets of a flow straight to it.
void Scheduler::readdress_backlog(Hop& hop, TimePoint now) {
  PacketList packets;
  PacketList in_order;
  take_backlog(hop, packets, now);
  while (!packets.empty()) {
    Packet packet = packets.pop();
    packet.meta().next_hop = hop.resolved.mac;
    if (recent_flows_.has_sent_since(packet, hop.waiting_since_mark)) {
      sender_.count_drops(hop, Drop::kTxOvertaken);
    } else {
      in_order.push(std::move(packet));
    }
  }
  enqueue_admitted(in_order, now);
}

// Each dead peer holds only its share of the pool, but enough of them could hold it all.
void Scheduler::reclaim_buffers(TimePoint now) {
  queue_.datapath.abandon_stalled_connections(kPatience, now);
  round_.for_each([&](Hop& hop) {
    if (hop.is_empty() || now < hop.progress_at + kPatience) return;
    Flow* flow =
        hop.backlog.arp_and_nd.is_empty() ? flows_.current(hop.backlog) : &hop.backlog.arp_and_nd;
    if (is_stalled(flow->packets.front(), hop, now)) drop_backlog(hop, Drop::kTxNoBuffer, now);
  });
}

}  // namespace ipoib
