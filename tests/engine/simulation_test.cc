#include "tests/sim/simulation.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace ipoib::sim {
namespace {

TEST(Simulation, KeepsEveryPromiseOnFixedSeeds) {
  std::array<uint64_t, soft::kFaultCount> strikes{};
  uint64_t watchdog_timeouts = 0;
  for (uint64_t seed = 0; seed < 600; ++seed) {
    const Outcome outcome = simulate({.seed = seed});
    ASSERT_EQ(outcome.failure, "");
    std::ranges::transform(strikes, outcome.strikes, strikes.begin(), std::plus());
    watchdog_timeouts += outcome.watchdog_timeouts;
  }
  EXPECT_GT(watchdog_timeouts, 0U);
  for (const soft::FaultInfo& info : soft::kFaults) {
    EXPECT_GT(strikes[raw(info.fault)], 0U) << info.name;
  }
}

TEST(Simulation, ASeedReplaysExactly) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const Outcome first = simulate({.seed = seed});
    const Outcome again = simulate({.seed = seed});
    EXPECT_EQ(first.digest, again.digest);
    EXPECT_EQ(first.strikes, again.strikes);
    EXPECT_NE(first.digest, simulate({.seed = seed + 1}).digest);
  }
}

TEST(Simulation, RunsThreeHundredHosts) {
  EXPECT_EQ(simulate({.seed = 1, .hosts = 300}).failure, "");
}

}  // namespace
}  // namespace ipoib::sim
