#include "tools/control/server.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include "datapath/os/unix_message.h"
#include "tools/control/client.h"

namespace ipoib::control {
namespace {

bool would_block(ssize_t result) { return result < 0 && errno == EAGAIN; }

// A new descriptor has the lowest free number, so all below it are taken.
bool is_among_last(int descriptor, unsigned count) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(descriptor) + count >= limit.rlim_cur;
}

}  // namespace

void Server::follow(const InterfacePlace& place, Face face) {
  if (listener_ && place == place_) return;
  const sockaddr_un address = socket_address(::geteuid(), place, face);
  if (place_.name.empty()) prepare_runtime_directory();
  claim_name(place, face);
  place_ = place;
  // The name is ours, so a socket that has it was left by a daemon that was killed.
  listen(listener_, address);
}

void Server::join(Family family) {
  prepare_runtime_directory();
  listen(child_listener_, new_child_address(::geteuid(), family));
}

void Server::listen(std::optional<Listener>& listener, const sockaddr_un& address) {
  try {
    poller_.watch(listener.emplace(address, kMaxClients).descriptor(), EPOLLIN,
                  [this, &listener](uint32_t /*events*/) { accept(listener, polled_at_); });
  } catch (const Error&) {
    listener.reset();
    throw;
  }
}

void Server::watch_listeners(uint32_t events) const {
  if (listener_) poller_.change(listener_->descriptor(), events);
  if (child_listener_) poller_.change(child_listener_->descriptor(), events);
}

void Server::claim_name(const InterfacePlace& place, Face face) {
  bool is_taken = false;
  if (face == Face::kTap) {
    // The kernel has seen to other TAPs. A later renaming is not ours to refuse.
    is_taken = place_.name.empty() && is_served(place, Face::kNoTap);
  } else {
    is_taken = is_served(place, Face::kTap) || is_served(place, Face::kNoTap);
    const std::string path = socket_address(::geteuid(), place, face).sun_path;
    if (!is_taken) is_taken = !name_lock_.emplace(path + ".lock").is_held();
  }
  if (!is_taken) return;
  throw NameTaken(fmt::format(
      "the name {0} is taken by another ipoibd; choose another, or run ipoibctl down {0}",
      printable(place.name)));
}

void Server::stop_listening() {
  listener_.reset();
  child_listener_.reset();
  name_lock_.reset();
}

void Server::note_shortage(TimePoint now) {
  for (auto& [token, client] : clients_) {
    if (!client.lease) client.deadline = std::min(client.deadline, now + kShortagePause);
  }
}

void Server::poll(TimePoint now) {
  polled_at_ = now;
  if (resume_timer_.fire(now)) watch_listeners(EPOLLIN);
  poller_.dispatch();
  if (readers_timer_.fire(now)) serve_waiting_readers();
  std::erase_if(clients_, [&](const auto& entry) { return now >= entry.second.deadline; });
}

void Server::serve_waiting_readers() {
  for (auto entry = clients_.begin(); entry != clients_.end();) {
    Client& client = entry->second;
    entry = !client.has_asked || client.is_answered || serve(client) ? std::next(entry)
                                                                     : clients_.erase(entry);
  }
}

TimePoint Server::next_deadline() const {
  TimePoint deadline = std::min(resume_timer_.deadline(), readers_timer_.deadline());
  for (const auto& [token, client] : clients_) deadline = std::min(deadline, client.deadline);
  return deadline;
}

void Server::accept(const std::optional<Listener>& listener, TimePoint now) {
  if (!listener) return;
  try {
    FileDescriptor connection(
        ::accept4(listener->descriptor(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!connection && is_shortage(errno)) throw_system_error(errno, "accept a client");
    admit(std::move(connection), now);
  } catch (const Shortage&) {
    note_shortage(now);
    // The listener stays readable while a client waits.
    watch_listeners(0);
    resume_timer_.schedule(now + kShortagePause);
  }
}

void Server::admit(FileDescriptor connection, TimePoint now) {
  const auto peer = peer_of(connection);
  if (!peer) return;
  const size_t limit =
      is_among_last(connection.get(), kLastDescriptors) ? kMaxClientsWhenShort : kMaxClients;
  const uint64_t token = ++clients_accepted_;
  poller_.watch(connection.get(), EPOLLIN | EPOLLOUT | EPOLLET, [this, token](uint32_t /*events*/) {
    const auto client = clients_.find(token);
    if (client != clients_.end() && !serve(client->second)) clients_.erase(client);
  });
  clients_.emplace(token, Client{.connection = std::move(connection),
                                 .may_change = peer->uid == 0 || peer->uid == ::geteuid(),
                                 .deadline = now + kExchangeLimit});
  while (clients_.size() > limit) {
    clients_.erase(std::ranges::min_element(clients_, {}, [](const auto& entry) {
      return std::pair(entry.second.may_change, entry.second.deadline);
    }));
  }
}

bool Server::serve(Client& client) {
  const int connection = client.connection.get();
  std::array<char, kLongestRequest> buffer;
  const ssize_t received = ::recv(connection, buffer.data(), buffer.size(), 0);
  if (!client.has_asked) {
    if (received <= 0) return would_block(received);
    client.request.append(buffer.data(), static_cast<size_t>(received));
    client.has_asked =
        client.request.find('\n') != std::string::npos || client.request.size() >= kLongestRequest;
    if (!client.has_asked) return true;
  }
  if (!client.is_answered) {
    const TimePoint started_at = clock_now();
    if (!client.may_change &&
        (started_at < readers_may_ask_at_ || readers_timer_.deadline() != kNever)) {
      readers_timer_.schedule(readers_may_ask_at_);
      return true;
    }
    client.reply = answer(client).encode() + '\n';
    client.is_answered = true;
    if (!client.may_change) {
      readers_may_ask_at_ = std::max(readers_may_ask_at_, started_at - 1s) +
                            (clock_now() - started_at) * kReadersShare;
    }
  }
  while (client.sent < client.reply.size()) {
    const std::span descriptors(&client.descriptor,
                                client.sent == 0 && client.descriptor >= 0 ? 1 : 0);
    const ssize_t sent =
        send_message(connection, {std::string_view(client.reply).substr(client.sent), descriptors});
    if (sent < 0) return would_block(sent);
    client.sent += static_cast<size_t>(sent);
  }
  std::string().swap(client.reply);
  // The client hangs up first, so that `down` can tell from the connection when we have gone.
  return would_block(received) || received > 0;
}

Reply Server::answer(Client& client) const {
  try {
    const size_t end = client.request.find('\n');
    if (end >= kLongestRequest) throw Error("the request is too long", ExitCode::kUsage);
    Answer answer = handler_(std::string_view(client.request).substr(0, end), client.may_change);
    client.descriptor = answer.descriptor;
    client.lease = std::move(answer.lease);
    if (client.lease) client.deadline = kNever;
    return {0, std::move(answer.json)};
  } catch (const Error& error) {
    return {error.exit_status(), error.what()};
  }
}

}  // namespace ipoib::control
