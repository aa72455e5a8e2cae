#include "datapath/wire/checksum.h"

#include <cstring>
#include <vector>

namespace ipoib {
namespace {

// Each 64-bit lane keeps the wrapping sum of its words and the exact sum of their high halves,
// from which the sum of the low halves follows. That is three instructions a vector.
template <typename Vector>
[[gnu::always_inline]] inline uint16_t sum_vectors(Bytes bytes) {
  Vector wrapping{};
  Vector high{};
  for (; bytes.size() >= 2 * sizeof(Vector); bytes = bytes.subspan(2 * sizeof(Vector))) {
    Vector first;
    Vector second;
    std::memcpy(&first, bytes.data(), sizeof first);
    std::memcpy(&second, bytes.data() + sizeof first, sizeof second);
    wrapping += first + second;
    high += (first >> 32U) + (second >> 32U);
  }
  const Vector halves = wrapping - (high << 32U) + high;
  uint64_t sum = 0;
  for (size_t lane = 0; lane < sizeof(Vector) / sizeof(uint64_t); ++lane) sum += halves[lane];
  return sum_by_words(bytes, sum);
}

using Vector128 [[gnu::vector_size(16)]] = uint64_t;
uint16_t sum_baseline(Bytes bytes) { return sum_vectors<Vector128>(bytes); }

#if defined(__x86_64__)
using Vector256 [[gnu::vector_size(32)]] = uint64_t;
using Vector512 [[gnu::vector_size(64)]] = uint64_t;
[[gnu::target("avx2")]] uint16_t sum_avx2(Bytes bytes) { return sum_vectors<Vector256>(bytes); }
[[gnu::target("avx512f")]] uint16_t sum_avx512(Bytes bytes) {
  return sum_vectors<Vector512>(bytes);
}
#endif

std::vector<ChecksumKernel> detect_kernels() {
  std::vector<ChecksumKernel> kernels;
#if defined(__x86_64__)
  // VBMI2 marks the processors that no longer slow their clock for 512-bit work.
  if (__builtin_cpu_supports("avx512vbmi2")) kernels.push_back({"avx512", sum_avx512});
  if (__builtin_cpu_supports("avx2")) kernels.push_back({"avx2", sum_avx2});
#endif
  kernels.push_back({"baseline", sum_baseline});
  return kernels;
}

}  // namespace

std::span<const ChecksumKernel> checksum_kernels() {
  static const std::vector<ChecksumKernel> kernels = detect_kernels();
  return kernels;
}

uint16_t sum_by_vectors(Bytes bytes) {
  static const auto best = checksum_kernels().front().sum;
  return best(bytes);
}

}  // namespace ipoib
