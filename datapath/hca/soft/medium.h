// What carries a soft adapter's frames: shared memory between processes, or plain memory in a
// simulation. It is lossless and ordered between each pair of seats, and pushes back when full.
#pragma once

#include "datapath/hca/adapter.h"
#include "datapath/hca/soft/discards.h"
#include "datapath/hca/soft/subnet.h"

namespace ipoib::soft {

inline constexpr size_t kLargestFrame = size_t{256} * 1024;

// kShortage: the process lacks the memory or the descriptors for it.
enum class Passage { kOpen, kFull, kNobodyThere, kShortage };

struct Reservation {
  Passage passage = Passage::kNobodyThere;
  MutableBytes room{};
};

constexpr Discard cause_of(Passage refusal) {
  if (refusal == Passage::kFull) return Discard::kCongestion;
  return refusal == Passage::kShortage ? Discard::kShortage : Discard::kNoRoute;
}

// How far a receiver has got with what we sent it.
struct Progress {
  // It changes whenever the receiver takes a frame.
  uint64_t position = 0;
  bool has_unread = false;
};

// An adapter answers while its process is not running. A seat cannot, so it says what its receive
// rings are like, and senders work out the answer. Any bit pattern is valid.
struct RingTerms {
  // Zero for a queue pair that does not receive.
  uint16_t depth = 0;
  uint16_t rnr_timer = 0;

  bool operator==(const RingTerms&) const = default;
};

// A seat has terms for each RC queue pair, and one entry for its deepest UD ring.
enum class RingIndex : uint32_t {};
constexpr RingIndex ring_index(Qpn qpn) { return RingIndex{raw(qpn) % kQpnsPerSeat + 1}; }
inline constexpr RingIndex kDatagramRings{0};

// Lets one thread end another's sleep. The descriptor is readable from ring() until clear().
class Doorbell : public NonMovable {
 public:
  virtual int descriptor() const = 0;
  virtual void ring() = 0;
  virtual void clear() = 0;
};

// The management port's thread may make the calls above reserve(). The rest are the adapter's.
class Medium : public NonMovable {
 public:
  virtual std::string name() const = 0;
  virtual Subnet& subnet() = 0;
  virtual Seat seat() const = 0;
  // It adds what it loses after commit(), as when the receiver leaves.
  virtual Discards& discards() = 0;

  // Whether a live process sits at the port.
  virtual bool is_in_use(PortIndex port) = 0;
  // Both last until the seat is given up or its process dies.
  virtual bool claim_cm() = 0;
  virtual void hold(uint64_t key) = 0;
  // True if no other seat of this port holds the key.
  virtual bool release(uint64_t key) = 0;

  // Makes descriptor() readable.
  virtual void wake() = 0;
  // For the management port that shares the seat. It must not outlive the medium.
  virtual std::unique_ptr<Doorbell> make_doorbell() = 0;

  // Once kFull, it stays so until the receiver takes a frame. A reservation that is not
  // committed before the next one to that seat is forgotten.
  Reservation reserve(SeatIndex to, size_t size) { return reserve_behind(to, size, SIZE_MAX); }
  // The lane also counts as full if more than `most_unread` bytes are in it.
  virtual Reservation reserve_behind(SeatIndex to, size_t size, size_t most_unread) = 0;
  virtual void commit(SeatIndex to) = 0;
  virtual Progress progress_of(SeatIndex to) = 0;

  // Neither is for each packet. A seat whose process is dead has no terms.
  virtual void publish_ring(RingIndex ring, RingTerms terms) = 0;
  virtual RingTerms ring_of(SeatIndex seat, RingIndex ring) = 0;

  // The next frame, or an empty span. The sender can still write to it: copy, then check.
  virtual Bytes peek() = 0;
  // How many of that frame's messages the caller has taken. It is zero again after consume().
  virtual size_t& messages_taken() = 0;
  virtual void consume() = 0;

  // Tells the other seats of what was committed and consumed.
  virtual void flush() = 0;

  // For each turn: tries again what a shortage has prevented. A sleeper must wake by the deadline.
  virtual void maintain(TimePoint now) = 0;
  virtual TimePoint maintenance_deadline() const = 0;

  // False if a frame has come or a full passage has opened. Otherwise descriptor() becomes
  // readable when either happens.
  // Without `wants_frames`, those that have come are no reason to stay awake.
  virtual bool prepare_to_wait(bool wants_frames) = 0;
  virtual int descriptor() const = 0;
  // A caller that never sleeps must watch the descriptor too: until this is called, peek() may
  // miss a peer that is new or was quiet.
  virtual void clear_descriptor() = 0;
};

}  // namespace ipoib::soft
