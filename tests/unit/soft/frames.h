// Numbered frames, whose every byte follows from their number, sent straight through a medium.
#pragma once

#include <cstring>
#include <vector>

#include "datapath/hca/soft/medium.h"

namespace ipoib::testing {

using Numbers = std::vector<uint32_t>;

inline constexpr uint32_t kDamagedFrame = 0xffffffff;

inline void write_frame(MutableBytes room, uint32_t number) {
  std::memset(room.data(), static_cast<uint8_t>(number), room.size());
  store32(room, 0, number);
  store32(room, 4, room.size());
}

inline uint32_t number_of(Bytes frame) {
  std::vector<uint8_t> expected(frame.size());
  write_frame(expected, load32(frame, 0));
  return std::memcmp(frame.data(), expected.data(), frame.size()) == 0 ? load32(frame, 0)
                                                                       : kDamagedFrame;
}

// Commits, but does not flush.
inline soft::Passage put(soft::Medium& from, soft::SeatIndex to, uint32_t number, size_t size = 8) {
  const soft::Reservation reservation = from.reserve(to, size);
  if (reservation.passage == soft::Passage::kOpen) {
    write_frame(reservation.room, number);
    from.commit(to);
  }
  return reservation.passage;
}

inline soft::Passage send(soft::Medium& from, soft::SeatIndex to, uint32_t number,
                          size_t size = 8) {
  const soft::Passage passage = put(from, to, number, size);
  from.flush();
  return passage;
}

// Sends frames numbered from zero until one is refused, and returns how many were not.
inline uint32_t fill_lane(soft::Medium& from, soft::SeatIndex to) {
  constexpr uint32_t kFarTooMany = 10000;
  uint32_t count = 0;
  while (count < kFarTooMany && send(from, to, count, 4000) == soft::Passage::kOpen) ++count;
  return count;
}

inline Numbers take_all(soft::Medium& medium) {
  medium.clear_descriptor();
  Numbers numbers;
  for (Bytes frame = medium.peek(); !frame.empty(); frame = medium.peek()) {
    numbers.push_back(number_of(frame));
    medium.consume();
  }
  medium.flush();
  return numbers;
}

inline Numbers counting_to(uint32_t count) {
  Numbers numbers(count);
  for (uint32_t number = 0; number < count; ++number) numbers[number] = number;
  return numbers;
}

}  // namespace ipoib::testing
