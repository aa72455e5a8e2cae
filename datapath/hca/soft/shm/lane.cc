#include "datapath/hca/soft/shm/lane.h"

namespace ipoib::soft {
namespace {

// A record is a frame's size and the frame, padded to a cache line. It never wraps: a marker
// sends the reader to the start of the ring instead.
constexpr size_t kSizeField = 4;
constexpr size_t kAlignment = 64;
constexpr uint32_t kWrapMarker = 0xffffffff;

static_assert(kLaneCapacity % kAlignment == 0 && kLaneCapacity > 2 * (kLargestFrame + kAlignment));

constexpr size_t record_size(size_t frame_size) {
  return round_up(kSizeField + frame_size, kAlignment);
}

}  // namespace

std::optional<LaneWriter::Space> LaneWriter::reserve(size_t size, uint64_t tail) {
  // Starting over whenever the lane is empty keeps a quiet lane in one page, and a busy one in
  // cache.
  if (tail == head_) origin_ = head_;

  const uint64_t used = head_ - tail;
  const size_t offset = (head_ - origin_) % ring_.size();
  const bool wraps = offset + record_size(size) > ring_.size();
  skipped_ = wraps ? ring_.size() - offset : 0;
  size_ = size;
  if (used > ring_.size() || skipped_ + record_size(size) > ring_.size() - used)
    return std::nullopt;

  const size_t start = wraps ? 0 : offset;
  return Space{ring_.subspan(start + kSizeField, size),
               wraps ? ring_.size() : start + record_size(size)};
}

void LaneWriter::commit() {
  if (skipped_ != 0) store32(ring_, ring_.size() - skipped_, kWrapMarker);
  head_ += skipped_;
  store32(ring_, (head_ - origin_) % ring_.size(), size_);
  head_ += record_size(size_);
}

Bytes LaneReader::peek(uint64_t head, uint64_t origin) {
  while (head != tail_) {
    const uint64_t available = head - tail_;
    const size_t offset = (tail_ - origin) % ring_.size();
    if (available > ring_.size() || offset % kAlignment != 0) break;

    const uint32_t size = load32(ring_, offset);
    const size_t to_end = ring_.size() - offset;
    if (size == kWrapMarker && to_end <= available) {
      tail_ += to_end;
      continue;
    }
    if (size == 0 || size > kLargestFrame ||
        record_size(size) > std::min<uint64_t>(to_end, available)) {
      break;
    }
    peeked_ = record_size(size);
    return ring_.subspan(offset + kSizeField, size);
  }
  was_corrupt_ |= tail_ != head;
  tail_ = head;
  messages_taken_ = 0;
  return {};
}

void LaneReader::consume() {
  tail_ += std::exchange(peeked_, 0);
  messages_taken_ = 0;
}

}  // namespace ipoib::soft
