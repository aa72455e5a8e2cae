#include "netif/host/dpdk/shortage.h"

#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "datapath/base/error.h"
#include "datapath/base/log.h"
#include "datapath/base/time.h"

namespace ipoib::dpdk {
namespace {

constexpr Duration kRetryPause = 100ms;
// A thread that comes back sooner has done nothing else.
constexpr Duration kSpinGap = 20ms;

// False if there was no memory for it.
bool warn_of(int error) noexcept {
  try {
    log::warning("DPDK cannot watch the port's sockets: {}; it keeps trying",
                 describe_errno(error));
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

// The interrupt thread makes a new instance whenever a source comes or goes, and aborts if it
// cannot. The main thread's callers handle the error.
int create_epoll_or_wait() {
  for (bool has_warned = false;; std::this_thread::sleep_for(kRetryPause)) {
    const int epoll = ::epoll_create1(EPOLL_CLOEXEC);
    if (epoll >= 0 || !is_shortage(errno) || ::gettid() == ::getpid()) return epoll;
    has_warned = has_warned || warn_of(errno);
  }
}

}  // namespace

// The pause grows from nothing, since traffic waits while InterruptGate lets the thread go round.
void pause_accepting() {
  thread_local TimePoint spinning_since;
  thread_local TimePoint resumed_at;
  const int error = errno;
  const TimePoint now = std::chrono::steady_clock::now();
  if (now - resumed_at > kSpinGap) spinning_since = now;
  std::this_thread::sleep_for(std::min(now - spinning_since, kRetryPause));
  resumed_at = std::chrono::steady_clock::now();
  errno = error;
}

}  // namespace ipoib::dpdk

extern "C" [[gnu::visibility("default")]] int epoll_create(int /*size*/) noexcept {
  return ipoib::dpdk::create_epoll_or_wait();
}
