#include "datapath/hca/verbs/poller.h"

#include <fcntl.h>
#include <sys/epoll.h>

#include <array>
#include <cerrno>

#include "datapath/base/error.h"

namespace ipoib::verbs {

Poller::Poller() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw_system_error(errno, "create an epoll set");
}

Poller::Watch Poller::watch(int descriptor, std::function<void()> handler, Repeat repeat) {
  ::fcntl(descriptor, F_SETFL, ::fcntl(descriptor, F_GETFL) | O_NONBLOCK);
  entries_.push_back({descriptor, std::move(handler), repeat});
  control(EPOLL_CTL_ADD, entries_.size() - 1);
  return entries_.size() - 1;
}

void Poller::resume(Watch watch) { control(EPOLL_CTL_MOD, watch); }

void Poller::control(int operation, Watch watch) {
  const Entry& entry = entries_[watch];
  epoll_event event{EPOLLIN | (entry.repeat == Repeat::kOnce ? EPOLLONESHOT : 0U), {.u64 = watch}};
  if (::epoll_ctl(epoll_.get(), operation, entry.descriptor, &event) != 0) {
    throw_system_error(errno, "watch the adapter");
  }
}

void Poller::dispatch() {
  std::array<epoll_event, 16> ready;
  const int count = ::epoll_wait(epoll_.get(), ready.data(), ready.size(), 0);
  for (int index = 0; index < count; ++index) entries_[ready[index].data.u64].handler();
}

}  // namespace ipoib::verbs
