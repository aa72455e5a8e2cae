// Gives the flows that build a queue rings of their own on the host's side.
//
// Every flow starts on the first ring, which is read first and so stays short. One that builds a
// queue moves to a bulk ring, where possible one that only its peer uses. That ring can be left
// unread, which slows those flows and no others. A flow moves back when it has become light.
#pragma once

#include <vector>

#include "datapath/base/mapping.h"
#include "netif/message/queue_context.h"

namespace ipoib {

class Steering {
 public:
  // A flow moves once it has this much waiting, or has sent it since the first ring was last empty.
  static constexpr size_t kHeavy = size_t{32} * 1024;
  // It moves back after a period in which it sent less than that.
  static constexpr Duration kPeriod = 250ms;
  // Further heavy flows stay on the first ring.
  static constexpr size_t kMaxMoved = 4096;
  static constexpr size_t kMaxRingsPerPeer = 8;
  // Frames that the host dropped never come. One that has not come after so long is one of those.
  static constexpr Duration kLongestArrival = 10ms;
  // How long what the last daemon has left on the bulk rings may go before all else.
  static constexpr Duration kLongestInheritance = 250ms;

  // The host must have more than one ring.
  explicit Steering(const QueueContext& queue);

  // Reading a ring goes in these three steps. The first returns how long its frames have waited.
  Duration start_batch(size_t ring, TimePoint now);
  void note_frame(size_t ring, const PacketBuffer& frame, TimePoint now);
  void end_batch(size_t ring, bool is_empty, TimePoint now);

  // Does nothing to a flow that has moved already.
  void move(uint32_t flow, const Mac& peer, TimePoint now);
  bool has_moved(uint32_t flow) const { return state_of(SteeringTable::bucket_of(flow)).ring != 0; }
  // Whether all its flows are known to be for one peer.
  bool is_one_peers(size_t ring) const {
    return rings_[ring].buckets != 0 && !rings_[ring].is_shared;
  }
  // That ring, and the others of its peer.
  RingSet rings_with(size_t ring) const;

  // `unplaced` are the rings with frames that have been read and are not yet with their next hop.
  void update(RingSet unplaced, TimePoint now);
  TimePoint next_deadline(RingSet unplaced) const;
  // The rings that must not be read yet, since older frames of their flows are on another.
  RingSet closed() const { return inherited_ != 0 ? ~inherited_ : closed_; }

 private:
  struct Bucket {
    // Bytes, to compare with the table's count.
    uint32_t read;
    // The cost since the first ring was last empty, if `run` is the current one.
    uint32_t run_cost;
    uint32_t run;
    uint8_t ring;
  };

  struct Ring {
    SteeringTable::Ring* totals = nullptr;
    uint64_t taken = 0;
    uint64_t arrived_before_batch = 0;
    // What had arrived at `marked_at`. The time that it takes to read so far is the ring's delay.
    uint64_t mark = 0;
    TimePoint marked_at{};
    Duration delay{};
    uint64_t arrived_before_period = 0;
    Mac peer{};
    size_t buckets = 0;
    bool is_shared = false;
  };

  struct Moved {
    uint32_t bucket;
    // The bucket's counts at the end of the last period.
    uint32_t steered;
    uint32_t read;
    bool is_light;
  };

  // A bucket that has moved, and may still have frames on the first ring.
  struct Straggler {
    uint32_t bucket;
    uint32_t steered;
    uint64_t first_ring_taken;
    // Its count of bytes read, and when that last grew.
    uint32_t read;
    TimePoint seen_at;
  };

  Bucket& state_of(size_t bucket) const {
    return reinterpret_cast<Bucket*>(buckets_.data())[bucket];
  }
  size_t choose_ring(const Mac& peer) const;
  void follow_stragglers(TimePoint now);
  bool has_caught_up(const Straggler& straggler, TimePoint now) const;
  void end_period(RingSet unplaced, TimePoint now);
  bool move_back(const Moved& moved, RingSet unplaced, bool has_lost_frames);

  QueueContext queue_;
  SteeringTable& table_;
  // Pages that no flow has touched cost no memory.
  Mapping buckets_ = Mapping::anonymous(SteeringTable::kBuckets * sizeof(Bucket));
  std::vector<Ring> rings_;
  uint32_t run_ = 0;

  std::vector<Moved> moved_;
  // Each turn gives one of them a chance to move back.
  size_t next_moved_ = 0;
  std::vector<Straggler> stragglers_;
  // The rings that they have moved to.
  RingSet closed_ = 0;
  TimePoint first_ring_empty_at_{};
  TimePoint period_ends_at_{};
  // The bulk rings that may hold frames from the time of the last daemon.
  RingSet inherited_;
  TimePoint inheritance_ends_at_ = kNever;
};

}  // namespace ipoib
