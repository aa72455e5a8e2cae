#include "tools/control/client.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstring>
#include <functional>
#include <set>

#include "datapath/base/error.h"
#include "datapath/os/unix_message.h"

namespace ipoib::control {
namespace {

[[noreturn]] void throw_silent(const std::string& name) {
  throw Error(fmt::format("the daemon of {} does not answer; check that it is not stopped",
                          printable(name)));
}

// Empty if nothing listens there, as for a TAP of some other program's.
FileDescriptor dial(const sockaddr_un& address, const std::string& name) {
  FileDescriptor connection(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!connection) throw_system_error(errno, "open a socket");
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
  return connection;
}

using TapOwners = std::map<std::string, uid_t>;

FileDescriptor dial_tap(const InterfacePlace& place, const TapOwners& owners) {
  const auto owner = owners.find(place.name);
  if (owner == owners.end()) return {};
  const sockaddr_un address = socket_address(owner->second, place);
  FileDescriptor connection = dial(address, place.name);
  if (connection && peer_of(connection).value().uid != owner->second) {
    throw Error(fmt::format("{} does not belong to the owner of {}; remove it",
                            printable(address.sun_path), printable(place.name)));
  }
  return connection;
}

// Root comes first, so that no user's link can stand in for root's.
std::set<uid_t> trusted_users() { return {0, ::geteuid()}; }

FileDescriptor dial_as(uid_t user, const InterfacePlace& place, Face face) {
  FileDescriptor connection = dial(socket_address(user, place, face), place.name);
  return connection && peer_of(connection).value().uid == user ? std::move(connection)
                                                               : FileDescriptor();
}

FileDescriptor dial_without_tap(const InterfacePlace& place) {
  if (!is_link_name(place.name)) return {};
  for (const uid_t user : trusted_users()) {
    if (FileDescriptor connection = dial_as(user, place, Face::kNoTap)) return connection;
  }
  return {};
}

// A TAP's owner proves nothing there, since any user can make a namespace and own a TAP in it.
FileDescriptor dial_elsewhere(const InterfacePlace& place) {
  for (const uid_t user : trusted_users()) {
    for (const Face face : {Face::kTap, Face::kNoTap}) {
      if (FileDescriptor connection = dial_as(user, place, face)) return connection;
    }
  }
  return {};
}

// A daemon that cannot be reached counts, so that connecting to it reports why.
bool may_answer(const std::function<FileDescriptor()>& attempt) {
  try {
    return static_cast<bool>(attempt());
  } catch (const Error&) {
    return true;
  }
}

FileDescriptor dial_here(const std::string& name, const TapOwners& owners) {
  const InterfacePlace place{name, NetworkNamespace::current().inode()};
  if (FileDescriptor connection = dial_tap(place, owners)) return connection;
  return dial_without_tap(place);
}

}  // namespace

bool is_served(const InterfacePlace& place, Face face) {
  return static_cast<bool>(face == Face::kTap ? dial_tap(place, RouteSocket().tap_owners())
                                              : dial_without_tap(place));
}

void throw_other_version(const std::string& name) {
  throw Error(fmt::format("the daemon of {} is of another version; restart it", printable(name)));
}

Client Client::connect(const std::string& name) {
  FileDescriptor connection = dial_here(name, RouteSocket().tap_owners());
  if (!connection) {
    throw Error(fmt::format(
        "no ipoibd serves '{}' in this network namespace; ipoibctl show lists those that one does",
        printable(name)));
  }
  return {name, std::move(connection)};
}

std::vector<std::string> Client::interfaces() {
  const TapOwners owners = RouteSocket().tap_owners();
  std::set<std::string> candidates;
  for (const auto& [name, owner] : owners) candidates.insert(name);
  const uint64_t here = NetworkNamespace::current().inode();
  for (const uid_t user : trusted_users()) {
    for (const InterfacePlace& link : list_sockets(user, Face::kNoTap)) {
      if (link.namespace_inode == here) candidates.insert(link.name);
    }
  }

  std::vector<std::string> names;
  for (const std::string& name : candidates) {
    if (may_answer([&] { return dial_here(name, owners); })) names.push_back(name);
  }
  return names;
}

Client Client::connect_elsewhere(const InterfacePlace& place) {
  const std::string name = fmt::format("{} in namespace {}", place.name, place.namespace_inode);
  FileDescriptor connection = dial_elsewhere(place);
  if (!connection) throw Error(fmt::format("no ipoibd serves {}", printable(name)));
  return {name, std::move(connection)};
}

std::vector<InterfacePlace> Client::interfaces_elsewhere() {
  std::set<std::pair<uint64_t, std::string>> candidates;
  for (const uid_t user : trusted_users()) {
    for (const Face face : {Face::kTap, Face::kNoTap}) {
      for (const InterfacePlace& place : list_sockets(user, face)) {
        candidates.emplace(place.namespace_inode, place.name);
      }
    }
  }

  const uint64_t here = NetworkNamespace::current().inode();
  std::vector<InterfacePlace> places;
  for (const auto& [inode, name] : candidates) {
    const InterfacePlace place{name, inode};
    if (inode != here && may_answer([&] { return dial_elsewhere(place); })) places.push_back(place);
  }
  return places;
}

std::optional<Client> Client::connect_child(const sockaddr_un& address, uid_t owner) const {
  const std::string name = "a child of " + name_;
  Client child(name, dial(address, name));
  if (!child.connection_ || child.daemon().uid != owner) return std::nullopt;
  return child;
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
  if (reply->status != 0) throw Error(printable(reply->body), static_cast<ExitCode>(reply->status));
  return reply->body;
}

void Client::stop_daemon() {
  const uid_t owner = daemon().uid;
  const auto family = stop_alone();
  if (!family) return;
  // One that will not stop spares none of the others.
  std::exception_ptr failure;
  for (const sockaddr_un& address : list_children(owner, *family)) {
    try {
      stop_child(address, owner);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Client::stop_child(const sockaddr_un& address, uid_t owner) const {
  const std::string name = "a child of " + name_;
  Client child(name, dial(address, name));
  // It was killed.
  if (!child.connection_) ::unlink(address.sun_path);
  if (!child.connection_ || child.daemon().uid != owner) return;
  try {
    child.stop_daemon();
  } catch (const Error&) {
    // It may have been ending anyway.
    if (::access(address.sun_path, F_OK) == 0) throw;
  }
}

std::optional<Family> Client::stop_alone() {
  // There is none for a daemon outside our PID namespace. Its hanging up must then do.
  const FileDescriptor process(static_cast<int>(::syscall(SYS_pidfd_open, daemon().pid, 0)));
  std::string family = ask("down");
  while (!receive().empty()) {
  }
  pollfd end{process.get(), POLLIN, 0};
  if (process && ::poll(&end, 1, kExchangeLimit / 1ms) == 0) throw_silent(name_);
  std::erase(family, '"');
  return parse_family(family);
}

bool Client::hangs_up_within(Duration limit) const {
  pollfd end{connection_.get(), POLLRDHUP, 0};
  return ::poll(&end, 1, static_cast<int>(limit / 1ms)) > 0;
}

std::string Client::receive() {
  std::array<char, 65536> buffer;
  std::vector<FileDescriptor> descriptors;
  ssize_t size = 0;
  do {
    size = receive_message(connection_.get(), buffer, descriptors);
  } while (size < 0 && errno == EINTR);
  if (size < 0 && errno == EAGAIN) throw_silent(name_);
  if (size <= 0) return {};
  if (!descriptors.empty()) descriptor_ = std::move(descriptors.front());
  return {buffer.data(), static_cast<size_t>(size)};
}

}  // namespace ipoib::control
