// Starts ipoibd --front dpdk, and testpmd as its client.
#pragma once

#include <thread>

#include "tests/dpdk/eal_options.h"
#include "tests/system/fixture.h"

namespace ipoib::lab {

inline constexpr const char* kMemif = "net_memif0,role=server";

// `options` name the device.
inline Interface& start_dpdk(Lab& lab, const Host& host, const std::string& options) {
  Interface& front = lab.spawn_bare(host, "ib0", "--front dpdk " + options, {host.name()});
  EXPECT_TRUE(eventually([&] {
    return front.daemon.has_ended() ||
           contains(host.ctl("--json show ib0").out, R"("carrier":true)");
  }));
  return front;
}

inline Interface& start_front(Lab& lab, const Host& host, std::string_view vdev,
                              std::string_view options = "") {
  return start_dpdk(lab, host, fmt::format("--vdev {} {}", vdev, options));
}

inline bool has_seen_client_changes(const Interface& front, uint64_t count) {
  return eventually([&] { return front.count("client_changes") == count; });
}

// The share of a core that the daemon uses in half a second, and how often it sleeps.
inline std::pair<double, uint64_t> watch_at_rest(const Interface& front) {
  const uint64_t sleeps = front.count("sleeps");
  const Duration used = front.daemon.cpu_time();
  std::this_thread::sleep_for(500ms);
  return {(front.daemon.cpu_time() - used) / 500.0ms, front.count("sleeps") - sleeps};
}

// It answers every ARP request and every ping.
inline Process start_testpmd(const Host& host, const std::string& vdev = "net_memif0",
                             uid_t user = 0) {
  return Process(split(fmt::format("dpdk-testpmd {} --vdev {} -- --total-num-mbufs 4096 "
                                   "--forward-mode icmpecho --stats-period 1000",
                                   eal_options("0,1"), vdev)),
                 {host.name(), user});
}

}  // namespace ipoib::lab
