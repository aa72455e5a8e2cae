// For tests that leave a daemon short of descriptors or memory.
#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <thread>

#include "tests/system/lab/process.h"

namespace ipoib::lab {

// Lowers one of a process's limits for as long as it lives.
class Limit {
 public:
  using Resource = decltype(RLIMIT_AS);

  Limit(const Process& process, Resource resource, rlim_t value)
      : Limit(process.id(), resource, value) {}
  Limit(pid_t process, Resource resource, rlim_t value) : process_(process), resource_(resource) {
    EXPECT_EQ(::prlimit(process_, resource, nullptr, &before_), 0);
    const rlimit lowered{value, before_.rlim_max};
    EXPECT_EQ(::prlimit(process_, resource, &lowered, nullptr), 0);
  }
  Limit(const Limit&) = delete;
  Limit& operator=(const Limit&) = delete;
  ~Limit() { ::prlimit(process_, resource_, &before_, nullptr); }

 private:
  pid_t process_;
  Resource resource_;
  rlimit before_{};
};

inline void expect_rest(const Process& daemon, Duration most = 300ms) {
  const Duration before = daemon.cpu_time();
  std::this_thread::sleep_for(1s);
  EXPECT_LT(daemon.cpu_time() - before, most);
}

}  // namespace ipoib::lab
