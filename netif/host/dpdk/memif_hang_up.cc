// Keeps a memif client that hangs up before it is greeted from ending the daemon.
//
// If the greeting cannot be sent, DPDK 22.11 closes the socket but goes on watching it, and its
// interrupt thread aborts. A hang-up that it reads is handled well. So ipoibd defines sendmsg(), as
// peer_check.cc does accept(), and reports such a message as sent. Any thread may call it.
#include <sys/socket.h>

#include <cerrno>
#include <span>

#include "netif/host/dpdk/from_libc.h"

namespace ipoib::dpdk {
namespace {

// Nothing else in the daemon uses this type.
bool is_memif(int socket) {
  const int error = errno;
  int type = 0;
  socklen_t size = sizeof type;
  ::getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size);
  errno = error;
  return type == SOCK_SEQPACKET;
}

ssize_t send_despite_hang_up(int socket, const msghdr* message, int flags) {
  static auto* const send = from_libc<decltype(::sendmsg)>("sendmsg");
  const ssize_t sent = send(socket, message, flags);
  if (sent >= 0 || (errno != EPIPE && errno != ECONNRESET) || !is_memif(socket)) return sent;
  size_t size = 0;
  for (const iovec& part : std::span(message->msg_iov, message->msg_iovlen)) size += part.iov_len;
  return static_cast<ssize_t>(size);
}

}  // namespace
}  // namespace ipoib::dpdk

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" [[gnu::visibility("default")]] ssize_t sendmsg(int socket, const msghdr* message,
                                                          int flags) {
  return ipoib::dpdk::send_despite_hang_up(socket, message, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
