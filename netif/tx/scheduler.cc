#include "netif/tx/scheduler.h"

namespace ipoib {
namespace {

// Only the limits on waiting need this timer. Room in a send queue never does.
constexpr Duration kWaitTick = kPatience / 4;

uint64_t flow_bit(const Packet& packet) {
  return packet.meta().is_arp_or_nd ? 1 : uint64_t{2} << flow_hash(packet) % 63;
}

}  // namespace

Scheduler::Scheduler(const QueueContext& queue, HopCache& hops, ConnectionTable& connections)
    : queue_(queue), hops_(hops), sender_(queue, hops, connections, handover_, recent_flows_) {
  waiting_hops_.reserve(HopCache::kMaxHops);
}

bool Scheduler::poll(TimePoint now) {
  hold_.start_turn(now);
  bool moved = release_all(now);
  if (from_host_.empty()) moved |= refill_staged(now);
  if (injected_.empty()) moved |= handover_.receive_injected(injected_);

  moved |= place_all(readdressed_, now);
  if (readdressed_.empty()) moved |= place_all(from_host_, now);
  moved |= place_all(injected_, now);
  queue_.datapath.flush();
  moved |= handover_.flush();
  queue_.rings.is_behind_host.store(behind_since_ < now - HostHold::kLongest,
                                    std::memory_order_relaxed);
  return moved;
}

TimePoint Scheduler::next_deadline(TimePoint now) const {
  const bool is_waiting = !from_host_.empty() || !injected_.empty() || !readdressed_.empty() ||
                          !waiting_hops_.empty() || !queue_.datapath.pool().has_large() ||
                          classifier_.is_interface_behind();
  return is_waiting ? std::min(now + kWaitTick, hold_.deadline()) : kNever;
}

size_t Scheduler::backlog() const {
  size_t packets = classifier_.backlog() + handover_.backlog() + from_host_.size() +
                   readdressed_.size() + injected_.size();
  for (const Hop* hop : waiting_hops_) packets += hop->waiting.size();
  return packets;
}

bool Scheduler::refill_staged(TimePoint now) {
  if (classifier_.is_interface_behind()) {
    hold_.note_packet(&classifier_, now);
    if (hold_.hold(now)) return false;
  }
  const bool has_read = !handover_.awaits_other_queue() && classifier_.poll(now);
  if (has_read) behind_since_ = std::min(behind_since_, now);
  // Any of those may prove too big, and be punted.
  const bool has_received =
      handover_.has_room_for_punts() && handover_.receive_handed_over(from_host_);
  if (classifier_.has_caught_up() && !has_received && !handover_.awaits_other_queue()) {
    hold_.note_caught_up();
    behind_since_ = kNever;
  }
  return has_read || has_received;
}

bool Scheduler::place_all(PacketList& staged, TimePoint now) {
  const size_t before = staged.size();
  while (!staged.empty() && place_first(staged, now)) {
  }
  return staged.size() != before;
}

// This and the next two are false if the packet has to stay staged.
bool Scheduler::place_first(PacketList& staged, TimePoint now) {
  const Packet& packet = staged.front();
  Hop& hop = hops_.hop_of(packet);
  const bool may_pass = hop.waiting.empty() || (hop.waiting_flows & flow_bit(packet)) == 0;
  if (may_pass && hops_.resolve(packet, hop, now).kind == ResolvedHop::Kind::kAlias) {
    packet.meta().next_hop = hop.resolved.mac;
    return true;
  }
  if (is_data(packet.meta(), packet.bytes())) hold_.note_packet(&hop, now);
  recent_flows_.note(packet);
  const Verdict verdict = may_pass ? sender_.send_first(staged, hop, now) : Verdict::kUnresolved;
  if (verdict == Verdict::kRcFull) return hold_or_shed(staged, Drop::kTxPeerStalled, now);
  return verdict == Verdict::kUnresolved ? wait_with_hop(staged, hop, now)
                                         : verdict == Verdict::kConsumed;
}

bool Scheduler::wait_with_hop(PacketList& staged, Hop& hop, TimePoint now) {
  if (hop.waiting.empty()) {
    hop.waiting_flows = 0;
    hop.waiting_since_mark = recent_flows_.mark();
    hop.progress_at = now;
    if (!std::exchange(hop.is_listed, true)) waiting_hops_.push_back(&hop);
    recent_flows_.set_needed(true);
  }
  switch (admit_to_share(hop.waiting.size(), hop.waiting.large_count(),
                         now >= hop.progress_at + kPatience)) {
    case Admission::kWait: return hold_or_shed(staged, Drop::kTxNeighbourQueueFull, now);
    case Admission::kShed: sender_.drop_first(staged, Drop::kTxNeighbourQueueFull); break;
    case Admission::kAccept:
      hop.waiting_flows |= flow_bit(staged.front());
      hop.waiting.push(staged.pop());
      break;
  }
  return true;
}

bool Scheduler::hold_or_shed(PacketList& staged, Drop reason, TimePoint now) {
  if (hold_.hold(now)) return false;
  sender_.drop_first(staged, reason);
  return true;
}

bool Scheduler::release_all(TimePoint now) {
  // Each dead peer holds only its share of the pool, but enough of them could hold it all.
  const PacketPool& pool = queue_.datapath.pool();
  if (!pool.has_large()) queue_.datapath.abandon_stalled_connections(now);
  bool moved = false;
  std::erase_if(waiting_hops_, [&](Hop* hop) {
    if (!pool.has_large() && now >= hop->progress_at + kPatience) {
      queue_.counters.add(Drop::kTxNoBuffer, hop->waiting.clear());
    }
    moved |= release(*hop, now);
    hop->is_listed = !hop->waiting.empty();
    return !hop->is_listed;
  });
  recent_flows_.set_needed(!waiting_hops_.empty());
  return moved;
}

bool Scheduler::release(Hop& hop, TimePoint now) {
  const size_t before = hop.waiting.size();
  Verdict verdict = Verdict::kConsumed;
  while (!hop.waiting.empty() &&
         (verdict = sender_.send_first(hop.waiting, hop, now)) == Verdict::kConsumed) {
    hop.progress_at = now;
  }
  if (verdict == Verdict::kAliased) readdress_waiting(hop);
  if (verdict == Verdict::kUnresolved && now >= hop.progress_at + kLongestWait) {
    const bool is_resolved = hop.resolved.kind == ResolvedHop::Kind::kFabric;
    queue_.counters.add(is_resolved ? Drop::kTxPeerStalled : hop.resolved.loss,
                        hop.waiting.clear());
  }
  return hop.waiting.size() != before;
}

// The host may have learnt the new MAC meanwhile, and sent later packets of a flow straight to it.
void Scheduler::readdress_waiting(Hop& hop) {
  while (!hop.waiting.empty()) {
    Packet packet = hop.waiting.pop();
    packet.meta().next_hop = hop.resolved.mac;
    if (recent_flows_.has_sent_since(packet, hop.waiting_since_mark)) {
      queue_.counters.add(Drop::kTxOvertaken);
    } else if (Hop& target = hops_.hop_of(packet); !target.waiting.empty()) {
      // That may prove to be an alias too, and its packets are the older.
      target.waiting_flows |= flow_bit(packet);
      target.waiting.push(std::move(packet));
    } else {
      readdressed_.push(std::move(packet));
    }
  }
}

}  // namespace ipoib
