#include "netif/tx/intake.h"

namespace ipoib {

Intake::Intake(const QueueContext& queue, Handover& handover, Classifier& classifier)
    : queue_(queue),
      handover_(handover),
      classifier_(classifier),
      ring_count_(queue.host.rings().count) {
  while (inputs_.size() < ring_count_ + 2) inputs_.emplace_back(queue, inputs_.size());
  if (ring_count_ > 1) steering_.emplace(queue);
}

void Intake::start_turn(TimePoint now) {
  Input& first = inputs_[0];
  may_refill_ = true;
  if (classifier_.is_interface_behind()) {
    may_refill_ = !first.admission.hold_for_interface(now);
  } else if (first.staged.empty()) {
    first.admission.end_hold(now);
  }
  if (steering_) steering_->update(unplaced_, now);
  queue_.rings.is_behind_host.store(behind_since_ < now - Admission::kLongestHold,
                                    std::memory_order_relaxed);
}

// When the CPU is the bottleneck, all that is read goes at once. So reading is shared among peers
// too, however many rings each has: a round gives each a quantum.
size_t Intake::choose_ring(RingSet rings, size_t quantum) {
  for (;;) {
    const Input* chosen = nullptr;
    for (RingSet left = rings; left != 0; left &= left - 1) {
      const Input& ring = inputs_[static_cast<size_t>(std::countr_zero(left))];
      if (ring.peer_cost < quantum && (chosen == nullptr || ring.last_read < chosen->last_read))
        chosen = &ring;
    }
    if (chosen != nullptr) return chosen->index;
    for (Input& input : inputs_) input.peer_cost -= std::min(input.peer_cost, quantum);
  }
}

void Intake::charge_peer(size_t ring, size_t cost, size_t quantum) {
  inputs_[ring].last_read = ++reads_;
  const size_t total = std::min(inputs_[ring].peer_cost + cost, 3 * quantum);
  for (RingSet left = steering_->rings_with(ring); left != 0; left &= left - 1)
    inputs_[static_cast<size_t>(std::countr_zero(left))].peer_cost = total;
}

void Intake::note_unplaced(const Input& ring) {
  unplaced_ &= ~bit_of(ring.index);
  if (!ring.frames.empty() || !ring.staged.empty()) unplaced_ |= bit_of(ring.index);
}

// A bulk ring is read only as fast as its packets leave, so that the rest wait where they can stop
// their senders. If none leaves, it is read on, and Admission decides.
bool Intake::may_read(const Input& ring, TimePoint now) const {
  return ring.index == 0 || ((ring.waiting < kReadAhead || now >= ring.progress_at + kPatience) &&
                             queue_.datapath.pool().large_left() > kReservedBuffers);
}

bool Intake::refill_from_ring(Input& input, size_t bytes, size_t& cost, TimePoint now) {
  if (!may_refill_ || handover_.awaits_other_queue()) return false;
  const bool has_rest = !input.frames.empty();
  if (has_rest && is_bulk(input) && input.waiting >= kReadAhead && !may_read(input, now))
    return false;
  if (!has_rest && (!queue_.view.link().reads_host || (open_rings() & bit_of(input.index)) == 0 ||
                    !may_read(input, now))) {
    return false;
  }

  const bool has_read = !has_rest && read_ring(input, bytes, now);
  if (input.frames.empty()) return has_read;
  const bool has_classified = classifier_.classify(input.frames, input.udp_gso, input.staged, now);
  input.staged.for_each(
      [&](const PacketBuffer& packet) { cost += cost_of(packet.contents.size()); });
  // Those that were punted or dropped took their time too.
  cost += kFrameOverhead;
  return has_read || has_classified;
}

bool Intake::read_ring(Input& input, size_t bytes, TimePoint now) {
  const size_t ring = input.index;
  const auto is_readable = [&] { return (queue_.host.readable_rings() & bit_of(ring)) != 0; };
  if (!is_readable()) return false;

  const TimePoint queued_at = steering_ ? now - steering_->start_batch(ring, now) : now;
  PacketPool& pool = queue_.datapath.pool();
  const bool has_read = queue_.host.read_frames(ring, bytes, pool, input.frames, queue_.counters);
  input.frames.for_each([&](PacketBuffer& frame) {
    frame.meta.queued_at = queued_at;
    frame.meta.flow = hasher_.hash(frame.contents);
    frame.meta.input = input.index;
    if (steering_) steering_->note_frame(ring, frame, now);
  });

  const bool is_empty = !is_readable() || (!has_read && pool.has_large());
  if (steering_) steering_->end_batch(ring, is_empty, now);
  if (is_empty) input.admission.note_empty();
  if (ring == 0) behind_since_ = is_empty ? kNever : std::min(behind_since_, now);
  return has_read;
}

bool Intake::refill_from_threads(Input& input, TimePoint now) {
  const bool is_injected = input.index == ring_count_ + 1;
  // Any that is handed over may prove too big, and be punted.
  const bool has_received =
      is_injected ? handover_.receive_injected(input.staged)
                  : handover_.has_room_for_punts() && handover_.receive_handed_over(input.staged);
  if (!has_received) input.admission.note_empty();
  input.staged.for_each([&](PacketBuffer& packet) {
    packet.meta.input = input.index;
    if (is_injected) packet.meta.queued_at = now;
  });
  return has_received;
}

// Only the limits on waiting need a timer. Room in a send queue never does.
TimePoint Intake::next_deadline(TimePoint now) const {
  TimePoint deadline = steering_ ? steering_->next_deadline(unplaced_) : kNever;
  const auto is_held = [this](size_t index) { return inputs_[index].admission.is_held(); };
  bool has_hold = is_held(0) || is_held(ring_count_) || is_held(ring_count_ + 1);
  for (RingSet left = (queue_.host.readable_rings() | unplaced_) & ~bit_of(0); left != 0;
       left &= left - 1) {
    const Input& ring = inputs_[static_cast<size_t>(std::countr_zero(left))];
    has_hold |= ring.admission.is_held();
    if (ring.progress_at + kPatience > now)
      deadline = std::min(deadline, ring.progress_at + kPatience);
  }
  return has_hold ? std::min(deadline, now + Admission::kLongestHold / 2) : deadline;
}

size_t Intake::unclassified() const {
  size_t frames = 0;
  for (const Input& input : inputs_) frames += input.frames.size();
  return frames;
}

size_t Intake::backlog() const {
  size_t packets = unclassified();
  for (const Input& input : inputs_) packets += input.staged.size();
  return packets;
}

}  // namespace ipoib
