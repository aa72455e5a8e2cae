// A lane carries frames one way between two seats. It is a ring of bytes in the sender's file,
// and its positions count bytes since the lane began.
//
// A process writes only to its own file, and maps the other's read-only. So each end of a pair
// publishes the head of its own lane and the tail of the other's, and checks all that it reads.
#pragma once

#include <atomic>
#include <utility>

#include "datapath/hca/soft/medium.h"

namespace ipoib::soft {

// What one end tells the other. The groups of fields have a cache line each.
struct LaneControl {
  // The incarnation that the rest is meant for.
  alignas(64) std::atomic<uint64_t> reader;

  alignas(64) std::atomic<uint64_t> head;
  // The position of the ring's first byte. It moves only while the lane is empty.
  std::atomic<uint64_t> origin;

  alignas(64) std::atomic<uint64_t> tail;

  // A new ticket asks for one ring of the doorbell: at the next frame, or, with `wants_room`, when
  // the tail moves too.
  alignas(64) std::atomic<uint64_t> ticket;
  std::atomic<uint64_t> wants_room;
};

inline constexpr size_t kLaneFileSpan = size_t{1024} * 1024;
inline constexpr size_t kLaneCapacity = kLaneFileSpan - sizeof(LaneControl);

class LaneWriter {
 public:
  explicit LaneWriter(MutableBytes ring) : ring_(ring) {}

  struct Space {
    MutableBytes room;
    // The ring up to here must be backed by memory before commit().
    size_t extent;
  };

  // Nothing if the frame does not fit before `tail`, or if `tail` is impossible.
  std::optional<Space> reserve(size_t size, uint64_t tail);
  void commit();

  uint64_t head() const { return head_; }
  uint64_t origin() const { return origin_; }

 private:
  MutableBytes ring_;
  uint64_t head_ = 0;
  uint64_t origin_ = 0;
  // The reservation: how much of the ring's end it skips, and the frame's size.
  size_t skipped_ = 0;
  size_t size_ = 0;
};

class LaneReader {
 public:
  explicit LaneReader(Bytes ring, uint64_t tail = 0) : ring_(ring), tail_(tail) {}

  // The frame at the tail, or an empty span. If the lane makes no sense, all in it is discarded.
  Bytes peek(uint64_t head, uint64_t origin);
  // As Medium's.
  size_t& messages_taken() { return messages_taken_; }
  void consume();

  uint64_t tail() const { return tail_; }
  // True once after peek() has found that the lane made no sense.
  bool take_corruption() { return std::exchange(was_corrupt_, false); }

 private:
  Bytes ring_;
  uint64_t tail_;
  size_t peeked_ = 0;
  size_t messages_taken_ = 0;
  bool was_corrupt_ = false;
};

}  // namespace ipoib::soft
