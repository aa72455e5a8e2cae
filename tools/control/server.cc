#include "tools/control/server.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include "tools/control/client.h"

namespace ipoib::control {
namespace {

constexpr uint64_t kListenerToken = 0;
constexpr std::string_view kDirectoryRemedy = "set IPOIB_RUNTIME_DIR to a directory of your own";

// Anyone may enter it, since anyone may read `show` and `stats`.
void prepare_directory(const std::string& path) {
  if (::mkdir(path.c_str(), 0755) == 0) {
    ::chmod(path.c_str(), 0755);
  } else if (errno != EEXIST) {
    throw_system_error(errno, "create " + printable(path), kDirectoryRemedy);
  }
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw Error(fmt::format("{} is not a directory that only this user can write; {}",
                            printable(path), kDirectoryRemedy));
  }
}

ino_t inode_at(const char* path) {
  struct stat status{};
  return ::lstat(path, &status) == 0 ? status.st_ino : 0;
}

bool would_block(ssize_t result) { return result < 0 && errno == EAGAIN; }

}  // namespace

void Server::follow(const InterfacePlace& place, Face face) {
  if (listener_ && place == place_) return;
  stop_listening();
  const sockaddr_un& address = address_ = socket_address(::geteuid(), place, face);
  prepare_directory(runtime_directory(::geteuid()));
  claim_name(place, face);

  // The interface's name is ours, so a socket of that name was left by a daemon that was killed.
  ::unlink(address.sun_path);
  place_ = place;
  listener_ = FileDescriptor(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const bool is_bound =
      ::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  if (is_bound) socket_file_ = inode_at(address.sun_path);
  if (!is_bound || ::chmod(address.sun_path, 0666) != 0 ||
      ::listen(listener_.get(), kMaxClients) != 0) {
    throw_system_error(errno, "listen on " + printable(address.sun_path), kDirectoryRemedy);
  }
  poller_.watch(listener_.get(), EPOLLIN, kListenerToken);
}

void Server::claim_name(const InterfacePlace& place, Face face) {
  bool is_taken = false;
  if (face == Face::kTap) {
    // The kernel has seen to other TAPs. A later renaming is not ours to refuse.
    is_taken = place_.name.empty() && is_served(place, Face::kNoTap);
  } else {
    is_taken = is_served(place, Face::kTap) || is_served(place, Face::kNoTap);
    if (!is_taken)
      is_taken = !name_lock_.emplace(std::string(address_.sun_path) + ".lock").is_held();
  }
  if (!is_taken) return;
  throw Error(fmt::format(
      "the name {0} is taken by another ipoibd; choose another, or run ipoibctl down {0}",
      printable(place.name)));
}

void Server::stop_listening() {
  if (!listener_) return;
  // Once our interface is renamed or deleted, another daemon may take its name, and this path.
  if (inode_at(address_.sun_path) == socket_file_) ::unlink(address_.sun_path);
  listener_ = {};
  name_lock_.reset();
}

void Server::poll(TimePoint now) {
  for (const epoll_event& event : poller_.wait(0s)) {
    const uint64_t token = event.data.u64;
    if (token == kListenerToken) accept(now);
    const auto client = clients_.find(token);
    if (client != clients_.end() && !serve(client->second)) clients_.erase(client);
  }
  while (now >= next_deadline()) clients_.erase(clients_.begin());
}

TimePoint Server::next_deadline() const {
  return clients_.empty() ? kNever : clients_.begin()->second.deadline;
}

void Server::accept(TimePoint now) {
  FileDescriptor connection(
      ::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  const auto peer = peer_of(connection);
  if (!peer) return;
  if (clients_.size() == kMaxClients) {
    const auto reader =
        std::ranges::find_if(clients_, [](const auto& entry) { return !entry.second.may_change; });
    clients_.erase(reader != clients_.end() ? reader : clients_.begin());
  }
  poller_.watch(connection.get(), EPOLLIN | EPOLLOUT | EPOLLET, ++clients_accepted_);
  clients_.emplace(clients_accepted_,
                   Client{.connection = std::move(connection),
                          .may_change = peer->uid == 0 || peer->uid == ::geteuid(),
                          .deadline = now + kExchangeLimit});
}

bool Server::serve(Client& client) {
  const int connection = client.connection.get();
  std::array<char, kLongestRequest> buffer;
  const ssize_t received = ::recv(connection, buffer.data(), buffer.size(), 0);
  if (client.reply.empty()) {
    if (received <= 0) return would_block(received);
    client.request.append(buffer.data(), static_cast<size_t>(received));
    if (client.request.find('\n') == std::string::npos && client.request.size() < kLongestRequest) {
      return true;
    }
    client.reply = answer(client).encode() + '\n';
  }
  while (client.sent < client.reply.size()) {
    const ssize_t sent = ::send(connection, &client.reply[client.sent],
                                client.reply.size() - client.sent, MSG_NOSIGNAL);
    if (sent < 0) return would_block(sent);
    client.sent += static_cast<size_t>(sent);
  }
  // The client hangs up first, so that `down` can tell from the connection when we have gone.
  return would_block(received) || received > 0;
}

Reply Server::answer(const Client& client) const {
  try {
    const size_t end = client.request.find('\n');
    if (end >= kLongestRequest) throw Error("the request is too long", Blame::kUsage);
    return {0, handler_(std::string_view(client.request).substr(0, end), client.may_change)};
  } catch (const Error& error) {
    return {error.exit_status(), error.what()};
  }
}

}  // namespace ipoib::control
