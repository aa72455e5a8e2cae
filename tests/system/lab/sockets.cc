#include "tests/system/lab/sockets.h"

#include <linux/errqueue.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/un.h>

#include <cstring>
#include <thread>

#include "datapath/base/error.h"
#include "datapath/base/hash.h"
#include "netif/host/tap/network_namespace.h"

namespace ipoib::lab {
namespace {

void check(long result, std::string_view action) {
  if (result < 0) throw_system_error(errno, action);
}

NetworkNamespace place_of(const std::string& netns) {
  return netns.empty() ? NetworkNamespace::current() : NetworkNamespace::named(netns);
}

int family_of(const std::string& address) { return contains(address, ":") ? AF_INET6 : AF_INET; }

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = 0;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

template <typename Address>
SocketAddress generic(const Address& address) {
  SocketAddress result{.size = sizeof address};
  std::memcpy(&result.storage, &address, sizeof address);
  return result;
}

SocketAddress ip_address(const std::string& netns, const std::string& text) {
  const NamespaceVisit visit(place_of(netns));
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (::getaddrinfo(text.c_str(), kPort, &hints, &found) != 0) throw Error("bad address " + text);
  SocketAddress address{.size = found->ai_addrlen};
  std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
  ::freeaddrinfo(found);
  return address;
}

SocketAddress unix_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return generic(address);
}

int index_of(const std::string& netns, const std::string& interface) {
  const NamespaceVisit visit(place_of(netns));
  const unsigned index = ::if_nametoindex(interface.c_str());
  if (index == 0) throw_system_error(errno, "find " + interface);
  return static_cast<int>(index);
}

template <typename Value>
void set(const Socket& socket, int level, int name, const Value& value) {
  check(::setsockopt(socket.descriptor(), level, name, &value, sizeof value), "set an option");
}

void bind_to(const Socket& socket, const SocketAddress& address) {
  check(::bind(socket.descriptor(), address.get(), address.size), "bind");
}

void connect_to(const Socket& socket, const SocketAddress& address) {
  check(::connect(socket.descriptor(), address.get(), address.size), "connect");
}

}  // namespace

std::string pattern(size_t size, uint64_t seed) {
  std::string data(size + sizeof seed, '\0');
  for (size_t at = 0; at < size; at += sizeof seed) {
    const uint64_t word = hash_combine(hash_combine(size, seed), at);
    std::memcpy(&data[at], &word, sizeof word);
  }
  data.resize(size);
  return data;
}

size_t udp_overhead(const std::string& address) { return family_of(address) == AF_INET6 ? 48 : 28; }

Socket::Socket(std::string netns, int family, int type, int protocol) : netns_(std::move(netns)) {
  const NamespaceVisit visit(place_of(netns_));
  descriptor_ = FileDescriptor(::socket(family, type | SOCK_CLOEXEC, protocol));
  check(descriptor(), "make a socket");
  const timeval limit{kWaitLimit / 1s, 0};
  set(*this, SOL_SOCKET, SO_SNDTIMEO, limit);
  set(*this, SOL_SOCKET, SO_RCVTIMEO, limit);
}

void Socket::set_option(int level, int name, int value) const { set(*this, level, name, value); }

int Socket::send(std::string_view data) const {
  while (!data.empty()) {
    const ssize_t sent = ::send(descriptor(), data.data(), data.size(), MSG_NOSIGNAL);
    if (sent < 0) return errno;
    data.remove_prefix(static_cast<size_t>(sent));
  }
  return 0;
}

std::optional<std::string> Socket::receive(Duration limit) const {
  pollfd wanted{descriptor(), POLLIN, 0};
  ::poll(&wanted, 1, static_cast<int>(limit / 1ms));
  if ((wanted.revents & POLLIN) == 0) return std::nullopt;
  std::array<char, 65536> buffer;
  const ssize_t size = ::recv(descriptor(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (size < 0 && errno != ECONNRESET) return std::nullopt;
  return std::string(buffer.data(), static_cast<size_t>(std::max<ssize_t>(size, 0)));
}

UdpSocket::UdpSocket(const std::string& netns, const std::string& address,
                     const std::string& interface)
    : Socket(netns, family_of(address), SOCK_DGRAM),
      is_v6_(family_of(address) == AF_INET6),
      interface_(index_of(netns, interface)) {
  constexpr int kRoomForAnyBurst = 32 << 20;
  set_option(SOL_SOCKET, SO_RCVBUFFORCE, kRoomForAnyBurst);
  set_option(SOL_SOCKET, SO_SNDBUFFORCE, kRoomForAnyBurst);
  set_option(SOL_SOCKET, SO_BROADCAST, 1);
  set_option(SOL_SOCKET, SO_BINDTOIFINDEX, interface_);
  if (is_v6_) {
    set_option(SOL_IPV6, IPV6_V6ONLY, 1);
    set_option(SOL_IPV6, IPV6_RECVERR, 1);
    set_option(SOL_IPV6, IPV6_MULTICAST_LOOP, 0);
  } else {
    set_option(SOL_IP, IP_RECVERR, 1);
    set_option(SOL_IP, IP_MULTICAST_LOOP, 0);
  }
  bind_to(*this, ip_address(netns, is_v6_ ? "::" : "0.0.0.0"));
}

void UdpSocket::set_member(const std::string& group, bool is_member) const {
  set(*this, is_v6_ ? SOL_IPV6 : SOL_IP, is_member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP,
      group_req{static_cast<uint32_t>(interface_), ip_address(netns_, group).storage});
}

void UdpSocket::set_dont_fragment(bool is_set) const {
  if (is_v6_) return set_option(SOL_IPV6, IPV6_DONTFRAG, is_set ? 1 : 0);
  set_option(SOL_IP, IP_MTU_DISCOVER, is_set ? IP_PMTUDISC_DO : IP_PMTUDISC_DONT);
}

int UdpSocket::send_to(const std::string& address, std::string_view data) const {
  const SocketAddress to = ip_address(netns_, address);
  return ::sendto(descriptor(), data.data(), data.size(), 0, to.get(), to.size) < 0 ? errno : 0;
}

std::optional<size_t> UdpSocket::take_too_big_error() const {
  alignas(cmsghdr) std::array<char, 512> control{};
  msghdr message{};
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  if (::recvmsg(descriptor(), &message, MSG_ERRQUEUE | MSG_DONTWAIT) < 0) return std::nullopt;
  sock_extended_err error{};
  std::memcpy(&error, &control[CMSG_LEN(0)], sizeof error);
  if (error.ee_errno != EMSGSIZE) throw_system_error(static_cast<int>(error.ee_errno), "send");
  return error.ee_info;
}

Socket packet_socket(const std::string& netns, const std::string& interface) {
  Socket socket(netns, AF_PACKET, SOCK_RAW);
  sockaddr_ll address{};
  address.sll_family = AF_PACKET;
  address.sll_ifindex = index_of(netns, interface);
  bind_to(socket, generic(address));
  return socket;
}

Socket connect_unix(const std::string& path) {
  Socket socket("", AF_UNIX, SOCK_STREAM);
  connect_to(socket, unix_address(path));
  return socket;
}

Socket listen_unix(const std::string& path, uid_t user) {
  Socket socket("", AF_UNIX, SOCK_STREAM);
  bind_to(socket, unix_address(path));
  // The kernel notes who calls listen().
  check(::seteuid(user), "change user");
  const int result = ::listen(socket.descriptor(), 8);
  check(::seteuid(0), "change user");
  check(result, "listen");
  return socket;
}

TcpConnection connect_tcp(const std::string& from_netns, const std::string& to_netns,
                          const std::string& address, std::optional<int> window) {
  const Socket listener(to_netns, family_of(address), SOCK_STREAM);
  listener.set_option(SOL_SOCKET, SO_REUSEADDR, 1);
  if (window) listener.set_option(SOL_SOCKET, SO_RCVBUFFORCE, *window);
  bind_to(listener, ip_address(to_netns, address));
  check(::listen(listener.descriptor(), 1), "listen");
  Socket sender(from_netns, family_of(address), SOCK_STREAM);
  connect_to(sender, ip_address(from_netns, address));
  FileDescriptor receiver(::accept4(listener.descriptor(), nullptr, nullptr, SOCK_CLOEXEC));
  check(receiver.get(), "accept");
  return {std::move(sender), std::move(receiver)};
}

std::string transfer(const std::string& from_netns, const std::string& to_netns,
                     const std::string& address, std::string_view data) {
  // Less than one peer's share of the send queue, which rightly sheds its excess if a loaded
  // machine leaves the receiving daemon waiting for a core.
  constexpr int kWindow = 256 << 10;
  const TcpConnection connection = connect_tcp(from_netns, to_netns, address, kWindow);
  const Socket& sender = connection.sender;
  const FileDescriptor& receiver = connection.receiver;

  const std::jthread sending([&] {
    sender.send(data);
    ::shutdown(sender.descriptor(), SHUT_WR);
  });
  // One byte more, so that too much shows as well as too little.
  std::string arrived(data.size() + 1, '\0');
  size_t size = 0;
  for (ssize_t more = 0;
       (more = ::recv(receiver.get(), &arrived[size], arrived.size() - size, 0)) > 0;) {
    size += static_cast<size_t>(more);
  }
  arrived.resize(size);
  return arrived;
}

}  // namespace ipoib::lab
