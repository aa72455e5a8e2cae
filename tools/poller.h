// An epoll instance whose descriptors are known by a number of the owner's choosing.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <cerrno>
#include <span>

#include "datapath/base/check.h"
#include "datapath/base/error.h"
#include "datapath/base/file_descriptor.h"
#include "datapath/base/time.h"

namespace ipoib {

inline TimePoint clock_now() { return std::chrono::steady_clock::now(); }

class Poller {
 public:
  Poller() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
    if (!epoll_) throw_system_error(errno, "create an epoll instance");
  }

  // Readable when any of its descriptors is ready, so one poller can watch another.
  int descriptor() const { return epoll_.get(); }

  // Lasts until the descriptor is closed.
  void watch(int descriptor, uint32_t events, uint64_t token) const {
    epoll_event event{.events = events, .data = {.u64 = token}};
    if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
      throw_system_error(errno, "watch a descriptor");
    }
  }

  // For one that is watched. The kernel allocates nothing for this.
  void change(int descriptor, uint32_t events, uint64_t token) const {
    epoll_event event{.events = events, .data = {.u64 = token}};
    IPOIB_CHECK(::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor, &event) == 0);
  }

  // The events are valid until the next call.
  std::span<const epoll_event> wait(Duration longest) {
    const auto timeout =
        std::chrono::ceil<std::chrono::milliseconds>(std::clamp<Duration>(longest, 0s, 1h));
    const int count = ::epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()),
                                   static_cast<int>(timeout.count()));
    return std::span(events_).first(static_cast<size_t>(std::max(count, 0)));
  }

 private:
  FileDescriptor epoll_;
  std::array<epoll_event, 16> events_{};
};

}  // namespace ipoib
