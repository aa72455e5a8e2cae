// Where a queue's packets come from: the host's rings, the other queues, and the Interface. Each is
// an input, whose packets keep their order until they are with their next hop.
#pragma once

#include <bit>
#include <deque>

#include "netif/tx/classifier.h"
#include "netif/tx/steering.h"

namespace ipoib {

struct Input {
  Input(const QueueContext& queue, size_t number)
      : index(static_cast<uint8_t>(number)), udp_gso(queue.datapath.pool(), queue.counters) {}

  const uint8_t index;
  // The rest of a batch that has been read from the host.
  PacketList frames;
  UdpGso udp_gso;
  // Classified, and to be offered to their next hops in this order.
  PacketList staged;
  Admission admission;
  // The cost of its packets that are in a backlog, and when that began or last fell. Where
  // peers share the input it has to fall far, or one that has stopped would slow the others.
  size_t waiting = 0;
  TimePoint progress_at{};
  // Of a bulk ring: the number of its last read, and what its peer has had read in this round.
  uint64_t last_read = 0;
  size_t peer_cost = 0;
};

class Intake {
 public:
  // The bulk rings are not read while so few large buffers are left, which the first may need.
  static constexpr size_t kReservedBuffers = 32;
  // The cost that a bulk ring may have in backlogs, so that its peer has enough for a whole turn.
  static constexpr size_t kReadAhead = 2 * kQuantum;

  Intake(const QueueContext& queue, Handover& handover, Classifier& classifier);

  Input& input_of(const PacketMeta& meta) { return inputs_[meta.input]; }
  bool is_bulk(const Input& input) const { return input.index != 0 && input.index < ring_count_; }
  bool is_one_peers(const Input& input) const {
    return is_bulk(input) && steering_->is_one_peers(input.index);
  }
  // Null with one ring.
  Steering* steering() { return steering_ ? &*steering_ : nullptr; }

  // One turn. It calls place(input) for each input with staged packets, first ring first. `budget`
  // is what the scheduler may send in a turn, and `bulk_budget` what to read from the bulk rings.
  // True if a packet moved.
  template <typename Place>
  bool poll(size_t budget, size_t bulk_budget, Place place, TimePoint now);
  TimePoint next_deadline(TimePoint now) const;

  size_t unclassified() const;
  size_t backlog() const;

 private:
  // Each is true if a packet moved. The second adds the cost of what it staged to `cost`.
  template <typename Place, typename Refill>
  static bool feed(Input& input, Place place, Refill refill);
  bool refill_from_ring(Input& input, size_t bytes, size_t& cost, TimePoint now);
  bool read_ring(Input& input, size_t bytes, TimePoint now);
  bool refill_from_threads(Input& input, TimePoint now);

  void start_turn(TimePoint now);
  size_t choose_ring(RingSet rings, size_t quantum);
  void charge_peer(size_t ring, size_t cost, size_t quantum);
  void note_unplaced(const Input& ring);
  RingSet open_rings() const { return steering_ ? ~steering_->closed() : bit_of(0); }
  bool may_read(const Input& ring, TimePoint now) const;

  QueueContext queue_;
  Handover& handover_;
  Classifier& classifier_;
  const size_t ring_count_;
  // The rings, then what other queues hand over, then what the Interface injects. That one is
  // apart so that a probe is never behind the packets that wait for its answer.
  std::deque<Input> inputs_;
  FlowHasher hasher_;
  std::optional<Steering> steering_;
  // The rings whose inputs hold frames or staged packets.
  RingSet unplaced_ = 0;
  uint64_t reads_ = 0;
  bool may_refill_ = true;
  TimePoint behind_since_ = kNever;
};

template <typename Place, typename Refill>
bool Intake::feed(Input& input, Place place, Refill refill) {
  bool moved = !input.staged.empty() && place(input);
  if (input.staged.empty() && refill()) {
    moved = true;
    if (!input.staged.empty()) place(input);
  }
  return moved;
}

template <typename Place>
bool Intake::poll(size_t budget, size_t bulk_budget, Place place, TimePoint now) {
  size_t cost = 0;
  const auto feed_ring = [&](size_t ring, size_t bytes) {
    Input& input = inputs_[ring];
    const bool has_moved =
        feed(input, place, [&] { return refill_from_ring(input, bytes, cost, now); });
    note_unplaced(input);
    return has_moved;
  };

  start_turn(now);
  bool moved = feed_ring(0, budget);
  for (size_t index = ring_count_; index < ring_count_ + 2; ++index) {
    Input& input = inputs_[index];
    moved |= feed(input, place, [&] { return refill_from_threads(input, now); });
  }

  RingSet bulk = (queue_.host.readable_rings() | unplaced_) & open_rings() & ~bit_of(0);
  // What is sparse leaves before the time that reading the rest takes.
  if (bulk != 0) queue_.datapath.flush();
  for (cost = 0; cost < bulk_budget;) {
    // Rings that cannot be read must not end the round for their peers.
    if (queue_.datapath.pool().large_left() <= kReservedBuffers) bulk &= unplaced_;
    if (bulk == 0) break;
    const size_t ring = choose_ring(bulk, budget);
    const size_t before = cost;
    moved |= feed_ring(ring, bulk_budget - cost);
    if (cost != before) {
      charge_peer(ring, cost - before, budget);
    } else {
      bulk &= ~bit_of(ring);
    }
  }
  return moved;
}

}  // namespace ipoib
