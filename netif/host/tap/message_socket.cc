#include "netif/host/tap/message_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "datapath/base/check.h"
#include "datapath/os/unix_message.h"

namespace ipoib {
namespace {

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
  IPOIB_CHECK(!bytes.empty());
  return attempt([&] {
           return send_message(descriptor(), {bytes, descriptors}, flags_for(wait));
         }) >= 0;
}

Datagram MessageSocket::receive(Wait wait) const {
  // The size comes first, so that a failed allocation loses no message.
  const ssize_t size = attempt(
      [&] { return ::recv(descriptor(), nullptr, 0, MSG_PEEK | MSG_TRUNC | flags_for(wait)); });
  if (size < 0) return {};
  if (size == 0) throw HelperLost();
  Datagram datagram{std::string(std::min(static_cast<size_t>(size), kLongestMessage), '\0')};
  int flags = 0;
  attempt(
      [&] { return receive_message(descriptor(), datagram.bytes, datagram.descriptors, &flags); });
  if ((flags & MSG_TRUNC) != 0) throw Error("a message to or from the helper is too long");
  if ((flags & MSG_CTRUNC) != 0) throw_system_error(EMFILE, "receive descriptors");
  return datagram;
}

void MessageSocket::discard() const { ::recv(descriptor(), nullptr, 0, MSG_DONTWAIT); }

}  // namespace ipoib
