#include "datapath/os/poller.h"

#include <array>
#include <cerrno>

#include "datapath/base/check.h"
#include "datapath/base/error.h"

namespace ipoib {

Poller::Poller() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw_system_error(errno, "create an epoll instance");
}

void Poller::watch(int descriptor, uint32_t events, Handler handler) {
  handlers_[descriptor] = std::make_shared<Handler>(std::move(handler));
  epoll_event event{.events = events, .data = {.fd = descriptor}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
    throw_system_error(errno, "watch a descriptor");
  }
}

void Poller::change(int descriptor, uint32_t events) const {
  epoll_event event{.events = events, .data = {.fd = descriptor}};
  IPOIB_CHECK(::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor, &event) == 0);
}

void Poller::forget(int descriptor) {
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
  handlers_.erase(descriptor);
}

void Poller::dispatch(Duration longest) {
  const auto timeout =
      std::chrono::ceil<std::chrono::milliseconds>(std::clamp<Duration>(longest, 0s, 1h));
  std::array<epoll_event, 48> ready;
  const int count = ::epoll_wait(epoll_.get(), ready.data(), static_cast<int>(ready.size()),
                                 static_cast<int>(timeout.count()));
  for (int index = 0; index < count; ++index) {
    const auto found = handlers_.find(ready[index].data.fd);
    if (found == handlers_.end()) continue;
    const std::shared_ptr<Handler> handler = found->second;
    (*handler)(ready[index].events);
  }
}

}  // namespace ipoib
