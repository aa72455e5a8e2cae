// The Internet checksum (RFC 1071). A "sum" is the ones' complement sum of big-endian words; sums
// of parts may be added together as long as each part but the last has an even length.
#pragma once

#include <endian.h>

#include <string_view>

#include "datapath/wire/bytes.h"

namespace ipoib {

constexpr uint16_t fold(uint64_t sum) {
  // A fixed number of steps, since no branch on a checksum can be predicted.
  sum = (sum & 0xffffffffU) + (sum >> 32U);
  for (int step = 0; step < 3; ++step) sum = (sum & 0xffffU) + (sum >> 16U);
  return static_cast<uint16_t>(sum);
}

// Words are summed in the processor's byte order, as `native_sum` was, and swapped once at the end
// (RFC 1071 2.B).
[[gnu::always_inline]] inline uint16_t sum_by_words(Bytes bytes, uint64_t native_sum = 0) {
  const auto take = [&bytes](auto word) {
    std::memcpy(&word, bytes.data(), sizeof word);
    bytes = bytes.subspan(sizeof word);
    return word;
  };
  while (bytes.size() >= 4) native_sum += take(uint32_t{});
  if (bytes.size() >= 2) native_sum += take(uint16_t{});
  if (!bytes.empty()) native_sum += htobe16(static_cast<uint16_t>(bytes[0] << 8U));
  return be16toh(fold(native_sum));
}

// Uses the widest that this processor has.
uint16_t sum_by_vectors(Bytes bytes);

// Inline, so that a header of constant size takes a few additions.
[[gnu::always_inline]] inline uint16_t sum_of(Bytes bytes) {
  constexpr size_t kWorthVectors = 128;
  return bytes.size() < kWorthVectors ? sum_by_words(bytes) : sum_by_vectors(bytes);
}

constexpr uint16_t checksum_from(uint64_t sum) { return static_cast<uint16_t>(~fold(sum)); }

// For a sum that includes the checksum field.
constexpr bool sum_is_valid(uint64_t sum) { return fold(sum) == 0xffff; }

struct ChecksumKernel {
  std::string_view name;
  uint16_t (*sum)(Bytes);
};

// Those that this processor can run. sum_of() uses the first.
std::span<const ChecksumKernel> checksum_kernels();

}  // namespace ipoib
