#include "netif/host/tap/message_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "datapath/base/check.h"

namespace ipoib {
namespace {

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(MessageSocket::kMaxDescriptors * sizeof(int))> bytes{};
};

int flags_for(MessageSocket::Wait wait) {
  return wait == MessageSocket::Wait::kYes ? 0 : MSG_DONTWAIT;
}

// The call's result, or -1 if it would have waited.
template <typename Call>
ssize_t attempt(Call call) {
  ssize_t result = 0;
  do {
    result = call();
  } while (result < 0 && errno == EINTR);
  if (result >= 0 || errno == EAGAIN) return result;
  if (errno == EPIPE || errno == ECONNRESET) throw HelperLost();
  throw_system_error(errno, "pass a message between the daemon and its helper");
}

}  // namespace

std::pair<MessageSocket, MessageSocket> MessageSocket::make_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_system_error(errno, "start the privileged helper");
  }
  return {MessageSocket(ends[0]), MessageSocket(ends[1])};
}

bool MessageSocket::is_readable() const {
  pollfd watch{descriptor(), POLLIN, 0};
  return ::poll(&watch, 1, 0) != 0;
}

bool MessageSocket::send(std::string_view bytes, Wait wait,
                         std::span<const int> descriptors) const {
  IPOIB_CHECK(!bytes.empty() && descriptors.size() <= kMaxDescriptors);
  iovec part{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  Control control;
  if (!descriptors.empty()) {
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  return attempt([&] {
           return ::sendmsg(descriptor(), &message, MSG_NOSIGNAL | flags_for(wait));
         }) >= 0;
}

Datagram MessageSocket::receive(Wait wait) const {
  // The size comes first, so that a failed allocation loses no message.
  const ssize_t size = attempt(
      [&] { return ::recv(descriptor(), nullptr, 0, MSG_PEEK | MSG_TRUNC | flags_for(wait)); });
  if (size < 0) return {};
  if (size == 0) throw HelperLost();
  Datagram datagram{std::string(std::min(static_cast<size_t>(size), kLongestMessage), '\0')};
  datagram.descriptors.reserve(kMaxDescriptors);

  iovec part{datagram.bytes.data(), datagram.bytes.size()};
  Control control;
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  message.msg_control = &control;
  message.msg_controllen = sizeof control;
  attempt([&] { return ::recvmsg(descriptor(), &message, MSG_CMSG_CLOEXEC); });
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
      header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(header) + at, sizeof number);
      datagram.descriptors.emplace_back(number);
    }
  }
  if ((message.msg_flags & MSG_TRUNC) != 0)
    throw Error("a message to or from the helper is too long");
  if ((message.msg_flags & MSG_CTRUNC) != 0) throw_system_error(EMFILE, "receive descriptors");
  return datagram;
}

void MessageSocket::discard() const { ::recv(descriptor(), nullptr, 0, MSG_DONTWAIT); }

}  // namespace ipoib
