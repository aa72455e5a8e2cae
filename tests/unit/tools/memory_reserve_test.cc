#include "tools/ipoibd/memory_reserve.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "datapath/base/sanitizer.h"

namespace ipoib {
namespace {

// Each test runs in a child process, and takes all its memory.
class MemoryReserveDeathTest : public testing::Test {
 protected:
  void SetUp() override {
    if (kHasSanitizer) GTEST_SKIP() << "a sanitizer's operator new calls no handler";
  }

  static void limit_memory(rlim_t bytes) {
    rlimit limit{};
    getrlimit(RLIMIT_AS, &limit);
    limit.rlim_cur = std::min(bytes, limit.rlim_max);
    setrlimit(RLIMIT_AS, &limit);
  }

  static void allocate(size_t bytes) {
    [[maybe_unused]] static void* volatile kept = nullptr;
    kept = operator new(bytes);
  }

  static void use_up_the_heap() {
    limit_memory(0);
    static void* volatile kept = nullptr;
    do {
      kept = std::malloc(1000);
    } while (kept != nullptr);
  }

  static constexpr size_t kBeyondTheReserve = size_t{256} << 20U;
};

TEST_F(MemoryReserveDeathTest, NewDrawsOnTheReserveEachTimeThatMemoryIsShort) {
  const auto run = [] {
    alarm(20);
    MemoryReserve reserve;
    for (const Duration time : {1h, 2h, 3h}) {
      limit_memory(RLIM_INFINITY);
      reserve.refill(TimePoint(time));
      use_up_the_heap();
      for (size_t used = 0; used < MemoryReserve::kSize / 2; used += 1000) allocate(1000);
    }
    _exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

TEST_F(MemoryReserveDeathTest, NewWaitsForWhatTheReserveCannotGive) {
  const auto run = [] {
    alarm(20);
    const MemoryReserve reserve;
    std::atomic<bool> is_short = false;
    const std::jthread relief([&] {
      is_short.wait(false);
      std::this_thread::sleep_for(200ms);
      limit_memory(RLIM_INFINITY);
    });
    limit_memory(0);
    is_short = true;
    is_short.notify_one();
    allocate(kBeyondTheReserve);
    _exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

TEST_F(MemoryReserveDeathTest, ASignalToStopEndsTheWait) {
  const auto run = [] {
    alarm(20);
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stop, nullptr);
    raise(SIGTERM);
    const MemoryReserve reserve;
    limit_memory(0);
    allocate(kBeyondTheReserve);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(2), "stopped while out of memory");
}

}  // namespace
}  // namespace ipoib
