#include "tools/ipoibctl/selftest/socket.h"

#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>

#include "datapath/base/error.h"
#include "tools/ipoibctl/selftest/test_host.h"

namespace ipoib::selftest {
namespace {

union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

SocketAddress socket_address(const IpAddress& address, uint16_t port, unsigned interface) {
  SocketAddress made{};
  const Bytes bytes = address.bytes();
  if (address.is_v6()) {
    made.v6 = {AF_INET6, htons(port), 0, {}, interface};
    std::memcpy(&made.v6.sin6_addr, bytes.data(), bytes.size());
  } else {
    made.v4 = {AF_INET, htons(port), {}, {}};
    std::memcpy(&made.v4.sin_addr, bytes.data(), bytes.size());
  }
  return made;
}

}  // namespace

Socket::Socket(const NetworkNamespace& place, int family, int type) {
  const NamespaceVisit visit(place);
  socket_ = FileDescriptor(::socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket_) interface_ = ::if_nametoindex(kInterface);
  if (interface_ == 0) throw_system_error(errno, "open a socket on the interface");
  set(SOL_SOCKET, SO_BINDTOIFINDEX, interface_);
}

void Socket::set_bytes(int level, int option, const void* value, size_t size) const {
  if (::setsockopt(get(), level, option, value, static_cast<socklen_t>(size)) != 0)
    throw_system_error(errno, "set up a socket");
}

uint16_t Socket::bind(const IpAddress& address) const {
  SocketAddress own = socket_address(address, 0, interface_);
  socklen_t size = sizeof own;
  if (::bind(get(), &own.any, size) != 0 || ::getsockname(get(), &own.any, &size) != 0)
    throw_system_error(errno, "bind to " + to_string(address));
  return ntohs(address.is_v6() ? own.v6.sin6_port : own.v4.sin_port);
}

void Socket::connect(const IpAddress& address, uint16_t port) const {
  const SocketAddress peer = socket_address(address, port, interface_);
  if (::connect(get(), &peer.any, sizeof peer) != 0 && errno != EINPROGRESS)
    throw_system_error(errno, "connect to " + to_string(address));
}

bool Socket::accept(TimePoint deadline) {
  if (!wait(POLLIN, deadline)) return false;
  socket_ = FileDescriptor(::accept4(get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket_) throw_system_error(errno, "accept a connection");
  return true;
}

bool Socket::wait(short events, TimePoint deadline) const {
  pollfd awaited{get(), events, 0};
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - clock_now());
  return left > 0ms && ::poll(&awaited, 1, static_cast<int>(left.count())) > 0;
}

std::optional<Bytes> Socket::receive(MutableBytes buffer, TimePoint deadline) const {
  while (wait(POLLIN, deadline)) {
    const ssize_t size = ::recv(get(), buffer.data(), buffer.size(), 0);
    if (size >= 0) return buffer.first(static_cast<size_t>(size));
    if (errno != EAGAIN) throw_system_error(errno, "receive");
  }
  return std::nullopt;
}

}  // namespace ipoib::selftest
