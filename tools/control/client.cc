#include "tools/control/client.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/syscall.h>

#include <cerrno>

#include "datapath/base/error.h"

namespace ipoib::control {
namespace {

[[noreturn]] void throw_silent(const std::string& name) {
  throw Error(fmt::format("the daemon of {} does not answer; check that it is not stopped",
                          printable(name)));
}

// Empty if nothing listens there, as for a TAP of some other program's.
FileDescriptor dial(const std::string& name, uid_t owner) {
  const sockaddr_un address = socket_address(owner, {name, NetworkNamespace::current().inode()});
  FileDescriptor connection(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit{std::chrono::duration_cast<std::chrono::seconds>(kExchangeLimit).count(), 0};
  for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    ::setsockopt(connection.get(), SOL_SOCKET, direction, &limit, sizeof limit);
  }
  if (::connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) !=
      0) {
    if (errno == ENOENT || errno == ECONNREFUSED || errno == ENOTDIR) return {};
    if (errno == EAGAIN) throw_silent(name);
    throw_system_error(errno, "connect to " + printable(address.sun_path));
  }
  if (const auto peer = peer_of(connection); !peer || peer->uid != owner) {
    throw Error(fmt::format("{} does not belong to the owner of {}; remove it",
                            printable(address.sun_path), printable(name)));
  }
  return connection;
}

}  // namespace

void throw_other_version(const std::string& name) {
  throw Error(fmt::format("the daemon of {} is of another version; restart it", printable(name)));
}

Client Client::connect(const std::string& name) {
  const auto owners = RouteSocket().tap_owners();
  const auto owner = owners.find(name);
  FileDescriptor connection = owner != owners.end() ? dial(name, owner->second) : FileDescriptor();
  if (!connection) {
    throw Error(fmt::format(
        "no ipoibd serves '{}' in this network namespace; ipoibctl show lists those that one does",
        printable(name)));
  }
  return {name, std::move(connection)};
}

std::vector<std::string> Client::interfaces() {
  std::vector<std::string> names;
  for (const auto& [name, owner] : RouteSocket().tap_owners()) {
    try {
      if (!dial(name, owner)) continue;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): connect() gives the same error.
    }
    names.push_back(name);
  }
  return names;
}

std::string Client::ask(std::string_view command) {
  const std::string request = fmt::format("{}\n", command);
  ::send(connection_.get(), request.data(), request.size(), MSG_NOSIGNAL);

  std::string line;
  while (!line.ends_with('\n') && line.size() <= kLongestReply) {
    const std::string more = receive();
    if (more.empty()) throw Error(fmt::format("the daemon of {} hung up", printable(name_)));
    line += more;
  }
  auto reply = line.ends_with('\n') ? Reply::parse(line) : std::nullopt;
  if (!reply) throw_other_version(name_);
  reply->body.pop_back();
  if (reply->status != 0) throw Error(printable(reply->body), static_cast<Blame>(reply->status));
  return reply->body;
}

void Client::stop_daemon() {
  // There is none for a daemon outside our PID namespace. Its hanging up must then do.
  const FileDescriptor process(
      static_cast<int>(::syscall(SYS_pidfd_open, peer_of(connection_).value().pid, 0)));
  ask("down");
  while (!receive().empty()) {
  }
  pollfd end{process.get(), POLLIN, 0};
  if (process && ::poll(&end, 1, kExchangeLimit / 1ms) == 0) throw_silent(name_);
}

std::string Client::receive() {
  std::array<char, 65536> buffer;
  ssize_t size = 0;
  do {
    size = ::recv(connection_.get(), buffer.data(), buffer.size(), 0);
  } while (size < 0 && errno == EINTR);
  if (size < 0 && errno == EAGAIN) throw_silent(name_);
  return {buffer.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

}  // namespace ipoib::control
