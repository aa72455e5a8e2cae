// Our end of the two lanes to one other seat, and that seat's doorbell.
//
// A reader that is about to sleep takes a new ticket and looks once more. A writer publishes and
// then reads the ticket. Both orders are sequentially consistent, so one of them sees the other.
#pragma once

#include "datapath/hca/soft/shm/fabric_directory.h"
#include "datapath/hca/soft/shm/lane.h"

namespace ipoib::soft {

// A seat's file has a span for each other seat. One more, at the start, holds the seat's
// incarnation and then its RingTerms.
inline constexpr size_t kLanesFileSize = (kMaxSeats + size_t{1}) * kLaneFileSpan;

// Each does nothing if the file cannot be used, which leaves the terms at zero.
void write_ring_terms(int own_file, RingIndex ring, RingTerms terms);
RingTerms read_ring_terms(const FabricDirectory& directory, SeatIndex peer, RingIndex ring);

class LanePair {
 public:
  // Nothing, with errno set, if the peer's files are not those of `incarnation` or cannot be
  // mapped.
  static std::unique_ptr<LanePair> open(const FabricDirectory& directory, int own_file,
                                        SeatIndex peer, uint64_t incarnation);

  LanePair(const Seat& own, int own_file, SeatIndex peer, uint64_t incarnation, Mapping ours,
           Mapping theirs, FileDescriptor doorbell);

  uint64_t incarnation() const { return incarnation_; }

  Reservation reserve(size_t size, size_t most_unread);
  void commit() { writer_.commit(); }
  Bytes peek();
  size_t& messages_taken() { return reader_.messages_taken(); }
  void consume() { reader_.consume(); }
  // True if there were new frames of ours.
  bool publish();
  bool take_corruption() { return reader_.take_corruption(); }

  // The errno that last kept our lane from growing, until it has grown that far.
  int shortage() const { return shortage_; }
  bool retry_growth() { return grow_to(wanted_); }

  // Whether our lane has more than its first page.
  bool has_grown() const { return backed_ > kFirstPage; }
  // Gives back the pages that no frame has needed since the last call, unless some are unread.
  void shrink();
  // For a lane that nobody will read again.
  void release() { shrink_to(kFirstPage); }

  // Whether the peer has opened its end.
  bool is_answered() const { return theirs().reader == own_.incarnation; }
  bool has_unread_sent() const { return read(theirs().tail) != writer_.head(); }
  Progress progress() const {
    const uint64_t tail = read(theirs().tail);
    return {tail, tail != writer_.head()};
  }
  // Whether the peer has read anything since the last call.
  bool take_progress();
  // Each gives up the messages that will never be read, and returns their number.
  size_t abandon_sent();
  size_t abandon_received();

  bool is_full() const { return tail_when_full_.has_value(); }
  void wake_peer() const;
  // Takes a ticket. False if room has come. Look for frames only afterwards.
  bool prepare_to_wait();
  bool has_unread_received() const { return read(theirs().head) != reader_.tail(); }

 private:
  // It has the LaneControl, and so stays.
  static constexpr size_t kFirstPage = 4096;

  LaneControl& ours() const;
  const LaneControl& theirs() const;
  // Zero until the peer has opened its end for this incarnation of ours.
  uint64_t read(const std::atomic<uint64_t>& field) const;
  // `size` is of the part of our span that is backed by memory.
  bool grow_to(size_t size);
  void shrink_to(size_t size);

  Seat own_;
  int own_file_;
  SeatIndex peer_;
  uint64_t incarnation_;
  Mapping our_span_;
  Mapping their_span_;
  FileDescriptor doorbell_;
  LaneWriter writer_;
  LaneReader reader_;
  size_t backed_ = 0;
  size_t wanted_ = 0;
  // The most of the span that was asked for since the last shrink().
  size_t peak_ = 0;
  int shortage_ = 0;
  uint64_t abandoned_until_ = 0;
  uint64_t tail_seen_ = 0;
  // The peer's head and origin as last read, which saves a cache miss for each frame.
  uint64_t known_head_ = 0;
  uint64_t known_origin_ = 0;
  std::optional<uint64_t> tail_when_full_;
  std::optional<uint64_t> ticket_served_;
};

}  // namespace ipoib::soft
