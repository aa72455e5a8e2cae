// A ring of variable-length records between two threads, with one producer, one consumer and no
// lock. Records are written and read in place. Pages that no record has reached cost no memory.
#pragma once

#include <atomic>

#include "datapath/base/mapping.h"

namespace ipoib {

class SpscRing {
 public:
  static constexpr size_t kAlignment = 8;

  // A power of two. An empty ring always has room for a record of nearly half of that.
  explicit SpscRing(size_t capacity) : memory_(Mapping::anonymous(capacity)) {}

  // For the producer: room for a record, or an empty span.
  std::span<uint8_t> reserve(size_t size) {
    size_t start = tail_.load(std::memory_order_relaxed);
    const size_t to_end = capacity() - offset_of(start);
    const size_t padding = to_end < footprint(size) ? to_end : 0;
    const size_t used = start - head_.load(std::memory_order_acquire);
    if (used + padding + footprint(size) > capacity()) return {};
    if (padding > 0) size_at(start) = kPadding;
    start += padding;
    size_at(start) = size;
    reserved_end_ = start + footprint(size);
    return record_at(start);
  }
  // Hands over the record that was reserved last.
  void commit() { tail_.store(reserved_end_, std::memory_order_release); }

  // For the consumer: the oldest record, or an empty span.
  std::span<uint8_t> front() {
    size_t start = next_;
    if (start == tail_.load(std::memory_order_acquire)) return {};
    if (size_at(start) == kPadding) start += capacity() - offset_of(start);
    front_end_ = start + footprint(size_at(start));
    return record_at(start);
  }
  // Goes on past the record that front() returned last, which stays valid until release().
  void skip() { next_ = front_end_; }
  void release() { head_.store(next_, std::memory_order_release); }
  void pop() {
    skip();
    release();
  }

  // For the producer.
  size_t free_bytes() const {
    return capacity() -
           (tail_.load(std::memory_order_relaxed) - head_.load(std::memory_order_acquire));
  }

  // From either side.
  bool empty() const {
    return head_.load(std::memory_order_acquire) == tail_.load(std::memory_order_acquire);
  }

 private:
  // In place of a size: the next record is at the start of the memory.
  static constexpr size_t kPadding = SIZE_MAX;

  static size_t footprint(size_t size) { return (size + 2 * kAlignment - 1) & ~(kAlignment - 1); }
  size_t capacity() const { return memory_.bytes().size(); }
  size_t offset_of(size_t position) const { return position & (capacity() - 1); }
  size_t& size_at(size_t position) const {
    return *reinterpret_cast<size_t*>(memory_.data() + offset_of(position));
  }
  std::span<uint8_t> record_at(size_t position) const {
    return memory_.bytes().subspan(offset_of(position) + kAlignment, size_at(position));
  }

  Mapping memory_;
  // Positions count bytes since the start, and each side writes only its own cache line.
  alignas(64) std::atomic<size_t> tail_ = 0;
  size_t reserved_end_ = 0;
  alignas(64) std::atomic<size_t> head_ = 0;
  size_t next_ = 0;
  size_t front_end_ = 0;
};

}  // namespace ipoib
