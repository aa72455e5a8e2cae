#include "datapath/hca/verbs/failed_calls.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>

#include "datapath/base/error.h"
#include "datapath/base/hash.h"
#include "datapath/base/log.h"

namespace ipoib::verbs {
namespace {

std::atomic<uint64_t> failures;
// By a hash of the call and the error.
std::array<std::atomic_flag, 4096> was_logged;

}  // namespace

void count_failure(const char* call, int error) {
  ++failures;
  const uint64_t hash = hash_combine(reinterpret_cast<uintptr_t>(call), error);
  if (was_logged[hash % was_logged.size()].test_and_set()) return;
  log::info("{} has failed: {}", call, describe_errno(error));
}

void count_reported_failure() { ++failures; }

int checked(const char* call, int result) {
  if (result == 0) return 0;
  // Providers disagree on whether a failure is errno, its negative or -1.
  const int error = result == -1 && errno > 0 ? errno : std::abs(result);
  count_failure(call, error);
  return error;
}

uint64_t failed_calls() { return failures; }

}  // namespace ipoib::verbs
