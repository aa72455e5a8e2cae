// The Internet checksum (RFC 1071). A "sum" is the ones' complement sum of big-endian words; sums
// of parts may be added together as long as each part but the last has an even length.
#pragma once

#include <string_view>

#include "datapath/wire/bytes.h"

namespace ipoib {

// Uses the widest vectors that this processor has.
uint16_t sum_of(Bytes bytes);

constexpr uint16_t fold(uint64_t sum) {
  // A fixed number of steps, since no branch on a checksum can be predicted.
  sum = (sum & 0xffffffffU) + (sum >> 32U);
  for (int step = 0; step < 3; ++step) sum = (sum & 0xffffU) + (sum >> 16U);
  return static_cast<uint16_t>(sum);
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
