#include "tools/ipoibd/memory_reserve.h"

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <thread>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

constexpr Duration kRefillPause = 1s;
constexpr Duration kWaitStep = 20ms;
// Below malloc's threshold for mmap, so that a block stays in the heap when it is freed.
constexpr size_t kBlockSize = size_t{64} * 1024;
constexpr size_t kStackSize = size_t{256} * 1024;

// Never written to, so they are hardly resident.
std::array<std::atomic<void*>, MemoryReserve::kSize / kBlockSize> blocks{};

std::atomic<bool> is_stopping = false;

bool release_block() {
  for (std::atomic<void*>& block : blocks) {
    if (void* memory = block.exchange(nullptr)) {
      std::free(memory);
      return true;
    }
  }
  return false;
}

bool is_asked_to_stop() {
  sigset_t pending;
  return ::sigpending(&pending) == 0 &&
         (sigismember(&pending, SIGTERM) == 1 || sigismember(&pending, SIGINT) == 1);
}

// `new` tries again each time that this returns.
void find_memory() {
  if (release_block()) return;
  // An orderly stop needs memory too.
  if (is_stopping || is_asked_to_stop()) {
    std::fputs("ipoibd: stopped while out of memory\n", stderr);
    std::_Exit(static_cast<int>(ExitCode::kOperation));
  }
  std::this_thread::sleep_for(kWaitStep);
}

// The main thread's stack grows on demand, and the kernel ends a process that has no room for that.
[[gnu::noinline]] void grow_stack() {
  std::array<volatile char, kStackSize> depth;
  depth[0] = 0;
}

}  // namespace

MemoryReserve::MemoryReserve() {
  grow_stack();
  std::set_new_handler(find_memory);
}

MemoryReserve::~MemoryReserve() {
  std::set_new_handler(nullptr);
  while (release_block()) {
  }
}

void MemoryReserve::note_stopping() { is_stopping = true; }

void MemoryReserve::refill_now(TimePoint now) {
  refill_at_ = now + kRefillPause;
  for (std::atomic<void*>& block : blocks) {
    if (block == nullptr) block = std::malloc(kBlockSize);
  }
}

}  // namespace ipoib
