// Big-endian fields in spans of bytes. A parser checks the length once, then reads freely.
#pragma once

#include <endian.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace ipoib {

using Bytes = std::span<const uint8_t>;
using MutableBytes = std::span<uint8_t>;

constexpr uint16_t load16(Bytes bytes, size_t at) {
  return static_cast<uint16_t>(bytes[at] << 8U | bytes[at + 1]);
}
constexpr uint32_t load24(Bytes bytes, size_t at) {
  return uint32_t{bytes[at]} << 16U | load16(bytes, at + 1);
}
constexpr uint32_t load32(Bytes bytes, size_t at) {
  if (std::is_constant_evaluated())
    return uint32_t{load16(bytes, at)} << 16U | load16(bytes, at + 2);
  // GCC 12 does not make one load out of the above.
  uint32_t word = 0;
  std::memcpy(&word, bytes.subspan(at, sizeof word).data(), sizeof word);
  return be32toh(word);
}
constexpr uint64_t load64(Bytes bytes, size_t at) {
  return uint64_t{load32(bytes, at)} << 32U | load32(bytes, at + 4);
}

// Each keeps as many low bits of `value` as its field holds.
constexpr void store8(MutableBytes bytes, size_t at, uint64_t value) {
  bytes[at] = static_cast<uint8_t>(value);
}
constexpr void store16(MutableBytes bytes, size_t at, uint64_t value) {
  store8(bytes, at, value >> 8U);
  store8(bytes, at + 1, value);
}
constexpr void store24(MutableBytes bytes, size_t at, uint64_t value) {
  store8(bytes, at, value >> 16U);
  store16(bytes, at + 1, value);
}
constexpr void store32(MutableBytes bytes, size_t at, uint64_t value) {
  store16(bytes, at, value >> 16U);
  store16(bytes, at + 2, value);
}
constexpr void store64(MutableBytes bytes, size_t at, uint64_t value) {
  store32(bytes, at, value >> 32U);
  store32(bytes, at + 4, value);
}
constexpr void store_bytes(MutableBytes bytes, size_t at, Bytes value) {
  const MutableBytes place = bytes.subspan(at, value.size());
  // GCC 12 makes a loop of single bytes out of ranges::copy.
  if (std::is_constant_evaluated()) {
    std::ranges::copy(value, place.begin());
  } else if (!value.empty()) {
    std::memmove(place.data(), value.data(), value.size());
  }
}

// The two must not overlap. With a constant size this is a few moves, where memmove is a call.
constexpr void copy_apart(MutableBytes to, Bytes from) {
  if (std::is_constant_evaluated()) return store_bytes(to, 0, from);
  std::memcpy(to.first(from.size()).data(), from.data(), from.size());
}

template <size_t Size>
constexpr void store_bytes(MutableBytes bytes, size_t at, const std::array<uint8_t, Size>& value) {
  copy_apart(bytes.subspan(at), value);
}

template <size_t Size>
constexpr std::array<uint8_t, Size> load_array(Bytes bytes, size_t at) {
  std::array<uint8_t, Size> copy{};
  copy_apart(copy, bytes.subspan(at, Size));
  return copy;
}

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace ipoib
