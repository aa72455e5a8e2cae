// A fast, fixed, non-cryptographic hash. MAC addresses are derived with it, so it must give the
// same results in every release.
#pragma once

#include <cstdint>
#include <span>

namespace ipoib {

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  uint64_t mixed = (seed + 0x9e3779b97f4a7c15U) ^ value;
  mixed = (mixed ^ (mixed >> 30U)) * 0xbf58476d1ce4e5b9U;
  mixed = (mixed ^ (mixed >> 27U)) * 0x94d049bb133111ebU;
  return mixed ^ (mixed >> 31U);
}

constexpr uint64_t hash_bytes(std::span<const uint8_t> bytes, uint64_t seed = 0) {
  uint64_t word = 0;
  for (size_t index = 0; index < bytes.size(); ++index) {
    word = word << 8U | bytes[index];
    if (index % 8 == 7 || index + 1 == bytes.size()) {
      seed = hash_combine(seed, word);
      word = 0;
    }
  }
  return seed;
}

// For unordered containers whose key has a hash() member.
struct MemberHash {
  template <typename Key>
  size_t operator()(const Key& key) const noexcept {
    return key.hash();
  }
};

// A seeded sequence for identifiers, so that a run can be replayed.
class Random {
 public:
  explicit Random(uint64_t seed) : seed_(seed) {}
  uint64_t next() { return hash_combine(hash_combine(0, seed_), ++drawn_); }

 private:
  uint64_t seed_;
  uint64_t drawn_ = 0;
};

}  // namespace ipoib
