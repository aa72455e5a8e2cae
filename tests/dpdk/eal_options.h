// What every DPDK program in these tests is started with.
#pragma once

#include <fmt/format.h>
#include <sched.h>

namespace ipoib::lab {

// It touches none of the machine's devices or files. Its lcores may run on any CPU of ours.
inline std::string eal_options(std::string_view lcores = "0") {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  std::string cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus += fmt::format("{}{}", cpus.empty() ? "" : ",", cpu);
  }
  return fmt::format("--no-huge --no-pci --no-shconf --no-telemetry -m 128 --lcores=({})@({})",
                     lcores, cpus);
}

}  // namespace ipoib::lab
