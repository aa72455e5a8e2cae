// One run of the simulator: hosts and faults drawn from a seed, then healing, then the checks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "datapath/hca/soft/faults.h"

namespace ipoib::sim {

inline constexpr size_t kFewestHosts = 2;
inline constexpr size_t kMostHosts = 1000;

struct Run {
  uint64_t seed = 0;
  // With none, the seed decides.
  std::optional<size_t> hosts{};
  // Prints each step, and the links' logs.
  bool is_traced = false;
};

struct Outcome {
  // Empty if every promise held. Otherwise it names the promise, and the command that replays it.
  std::string failure;
  // Two runs that agree on this went the same way.
  uint64_t digest = 0;
  uint64_t messages = 0;
  uint64_t watchdog_timeouts = 0;
  std::array<uint64_t, soft::kFaultCount> strikes{};
};

Outcome simulate(const Run& run);

}  // namespace ipoib::sim
