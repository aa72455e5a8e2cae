#include "netif/tx/steering.h"

namespace ipoib {
namespace {

constexpr uint64_t kCountMask = (uint64_t{1} << SteeringTable::kRingShift) - 1;
// More than the first ring and a qdisc before it can hold.
constexpr uint64_t kLongestFirstRing = uint64_t{64} * 1024 * 1024;

}  // namespace

Steering::Steering(const QueueContext& queue)
    : queue_(queue),
      table_(*queue.host.rings().steering),
      rings_(queue.host.rings().count),
      inherited_(~bit_of(0)) {
  for (size_t ring = 0; ring < rings_.size(); ++ring) {
    rings_[ring].totals = &table_.rings.at(queue.index * rings_.size() + ring);
  }
  moved_.reserve(kMaxMoved);
  stragglers_.reserve(kMaxMoved);
}

Duration Steering::start_batch(size_t ring, TimePoint now) {
  Ring& state = rings_[ring];
  if (inheritance_ends_at_ == kNever) inheritance_ends_at_ = now + kLongestInheritance;
  state.arrived_before_batch = state.totals->arrived.load(std::memory_order_acquire);
  if (state.taken < state.mark) return std::max(state.delay, now - state.marked_at);
  state.mark = state.arrived_before_batch;
  state.marked_at = now;
  return state.delay;
}

void Steering::note_frame(size_t ring, const PacketBuffer& frame, TimePoint now) {
  const size_t size = frame.contents.size();
  rings_[ring].taken += cost_of(size);
  Bucket& bucket = state_of(SteeringTable::bucket_of(frame.meta.flow));
  bucket.read += static_cast<uint32_t>(size);
  if (ring != 0 || bucket.ring != 0) return;

  // One packet makes no queue, however large it is.
  if (std::exchange(bucket.run, run_) != run_) bucket.run_cost = 0;
  if (bucket.run_cost >= kHeavy && frame.meta.flow != 0) {
    move(frame.meta.flow, Mac::parse(frame.contents, 0), now);
  } else {
    bucket.run_cost += static_cast<uint32_t>(cost_of(size));
  }
}

void Steering::end_batch(size_t ring, bool is_empty, TimePoint now) {
  Ring& state = rings_[ring];
  if (is_empty) {
    // This settles the account for frames that were counted at one end only.
    state.taken = std::clamp(state.taken, state.arrived_before_batch,
                             state.totals->arrived.load(std::memory_order_acquire));
    state.mark = 0;
    state.delay = {};
    if (ring == 0) {
      ++run_;
      first_ring_empty_at_ = now;
    }
  } else if (state.taken >= state.mark) {
    state.delay = now - state.marked_at;
  }
  state.totals->taken.store(state.taken, std::memory_order_relaxed);
}

void Steering::move(uint32_t flow, const Mac& peer, TimePoint now) {
  const auto bucket = static_cast<uint32_t>(SteeringTable::bucket_of(flow));
  Bucket& state = state_of(bucket);
  // The first bucket has all that is not IP.
  if (state.ring != 0 || bucket == 0 || moved_.size() == kMaxMoved ||
      SteeringTable::queue_of(bucket, queue_.all_rings.size()) != queue_.index) {
    return;
  }

  state.ring = static_cast<uint8_t>(choose_ring(peer));
  Ring& ring = rings_[state.ring];
  ring.is_shared = ring.buckets != 0 && (ring.is_shared || ring.peer != peer);
  if (ring.buckets++ == 0) ring.peer = peer;
  const auto steered = static_cast<uint32_t>(
      table_.buckets[bucket].fetch_or(uint64_t{state.ring} << SteeringTable::kRingShift));
  if (moved_.empty()) period_ends_at_ = now + kPeriod;
  // As though it had been heavy so far, so that it stays for a whole period.
  moved_.push_back({bucket, steered - static_cast<uint32_t>(kHeavy), state.read, false});
  stragglers_.push_back({bucket, steered, rings_[0].taken, state.read, now});
  closed_ |= bit_of(state.ring);
  queue_.counters.add(Count::kTxSteered);
}

RingSet Steering::rings_with(size_t ring) const {
  RingSet rings = bit_of(ring);
  for (size_t other = 1; other < rings_.size(); ++other) {
    if (rings_[other].buckets != 0 && rings_[other].peer == rings_[ring].peer)
      rings |= bit_of(other);
  }
  return rings;
}

// Half of the rings are kept for peers that have none yet.
size_t Steering::choose_ring(const Mac& peer) const {
  size_t free = 0;
  size_t owned = 0;
  size_t emptiest = 1;
  size_t emptiest_owned = 0;
  for (size_t ring = 1; ring < rings_.size(); ++ring) {
    const size_t buckets = rings_[ring].buckets;
    if (buckets < rings_[emptiest].buckets) emptiest = ring;
    if (buckets == 0) {
      ++free;
    } else if (rings_[ring].peer == peer &&
               (owned++ == 0 || buckets < rings_[emptiest_owned].buckets)) {
      emptiest_owned = ring;
    }
  }
  const bool may_have_more = owned < kMaxRingsPerPeer && 2 * free > rings_.size();
  return owned == 0 || may_have_more ? emptiest : emptiest_owned;
}

void Steering::update(RingSet unplaced, TimePoint now) {
  if (!stragglers_.empty() && (unplaced & bit_of(0)) == 0) follow_stragglers(now);
  if (!moved_.empty() && now >= period_ends_at_) end_period(unplaced, now);
  if (!moved_.empty()) {
    Moved& moved = moved_[++next_moved_ % moved_.size()];
    if (moved.is_light && move_back(moved, unplaced, false)) {
      moved = moved_.back();
      moved_.pop_back();
    }
  }
  inherited_ &= now < inheritance_ends_at_ ? queue_.host.readable_rings() | unplaced : 0;
}

void Steering::follow_stragglers(TimePoint now) {
  closed_ = 0;
  for (Straggler& straggler : stragglers_) {
    const uint32_t read = state_of(straggler.bucket).read;
    if (std::exchange(straggler.read, read) != read) straggler.seen_at = now;
  }
  std::erase_if(stragglers_, [&](const Straggler& straggler) {
    Bucket& bucket = state_of(straggler.bucket);
    const bool is_done = has_caught_up(straggler, now);
    if (is_done) bucket.read = straggler.steered;
    if (!is_done) closed_ |= bit_of(bucket.ring);
    return is_done;
  });
}

// An empty ring alone proves nothing, since a qdisc may hold more. The counts differ for good after
// a drop, and when the host has segmented a frame after counting it.
bool Steering::has_caught_up(const Straggler& straggler, TimePoint now) const {
  if (straggler.steered == straggler.read ||
      rings_[0].taken > straggler.first_ring_taken + kLongestFirstRing) {
    return true;
  }
  const bool is_empty = (queue_.host.readable_rings() & bit_of(0)) == 0;
  return (is_empty ? now : first_ring_empty_at_) >= straggler.seen_at + kLongestArrival;
}

void Steering::end_period(RingSet unplaced, TimePoint now) {
  period_ends_at_ = now + kPeriod;
  // The rings that hold nothing from before this period. A qdisc may hold what has not arrived.
  RingSet renewed = ~queue_.host.readable_rings();
  for (size_t index = 1; index < rings_.size(); ++index) {
    Ring& ring = rings_[index];
    const uint64_t before = std::exchange(ring.arrived_before_period, ring.totals->arrived.load());
    if (ring.taken >= before && !queue_.host.rings().push_back) renewed |= bit_of(index);
  }

  size_t kept = 0;
  for (Moved moved : moved_) {
    const Bucket& bucket = state_of(moved.bucket);
    const auto steered = static_cast<uint32_t>(table_.buckets[moved.bucket].load());
    const uint32_t sent = std::max(steered - std::exchange(moved.steered, steered),
                                   bucket.read - std::exchange(moved.read, bucket.read));
    moved.is_light = sent < kHeavy;
    const bool is_gone = sent == 0 && (renewed & bit_of(bucket.ring)) != 0;
    if (!moved.is_light || !move_back(moved, unplaced, is_gone)) moved_[kept++] = moved;
  }
  moved_.resize(kept);
}

// It fails if the flow may have a frame on its ring, which later ones would pass. With
// `has_lost_frames`, none that was counted before the end of the last period is there.
bool Steering::move_back(const Moved& moved, RingSet unplaced, bool has_lost_frames) {
  Bucket& bucket = state_of(moved.bucket);
  uint64_t entry = table_.buckets[moved.bucket].load();
  const auto steered = static_cast<uint32_t>(entry);
  if (steered != (has_lost_frames ? moved.steered : bucket.read) ||
      ((unplaced | closed_) & bit_of(bucket.ring)) != 0 ||
      !table_.buckets[moved.bucket].compare_exchange_strong(entry, entry & kCountMask)) {
    return false;
  }
  --rings_[bucket.ring].buckets;
  bucket = {.read = steered, .run_cost = 0, .run = 0, .ring = 0};
  return true;
}

TimePoint Steering::next_deadline(RingSet unplaced) const {
  const RingSet busy = queue_.host.readable_rings() | unplaced;
  if ((inherited_ & ~busy) != 0) return kAtOnce;
  TimePoint deadline = std::min(inherited_ != 0 ? inheritance_ends_at_ : kNever,
                                moved_.empty() ? kNever : period_ends_at_);
  if ((busy & bit_of(0)) != 0) return deadline;
  for (const Straggler& straggler : stragglers_)
    deadline = std::min(deadline, straggler.seen_at + kLongestArrival);
  return deadline;
}

}  // namespace ipoib
