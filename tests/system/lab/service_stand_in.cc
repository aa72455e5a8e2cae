#include "tests/system/lab/service_stand_in.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <sstream>

#include "datapath/base/error.h"

namespace ipoib::lab {

ServiceStandIn::ServiceStandIn(std::string socket_path)
    : socket_path_(std::move(socket_path)),
      socket_(::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socket_path_.copy(address.sun_path, sizeof address.sun_path - 1);
  if (::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw_system_error(errno, "listen on " + socket_path_);
  }
}

Process& ServiceStandIn::start(const Words& command, Duration watchdog) {
  Launch launch;
  Words names;
  for (const auto& [name, descriptor] : store_) {
    names.push_back(name);
    launch.descriptors.push_back(descriptor.get());
  }
  // Only the shell knows the process's ID before it starts, and its standard error's inode.
  Words words = {"sh", "-c",
                 fmt::format("NOTIFY_SOCKET={} WATCHDOG_USEC={} LISTEN_PID=$$ LISTEN_FDS={} "
                             "LISTEN_FDNAMES={} JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2) "
                             "exec \"$@\"",
                             socket_path_, watchdog / 1us, names.size(), fmt::join(names, ":")),
                 "sh"};
  words.insert(words.end(), command.begin(), command.end());
  last_.clear();
  times_.clear();
  process_.emplace(words, launch);
  listen_until([this] { return last("READY") == "1" || process_->has_ended(); });
  if (last("READY") != "1") throw Error("the service does not get ready: " + process_->err());
  return *process_;
}

Result ServiceStandIn::end(int signal) {
  if (!process_->has_ended()) ::kill(process_->id(), signal);
  listen_until([this] { return process_->has_ended(); });
  return process_->wait();
}

void ServiceStandIn::rewrite(const std::string& name, std::string_view text) const {
  const auto stored = store_.find(name);
  if (stored == store_.end()) throw Error("nothing is stored as " + name);
  if (::ftruncate(stored->second.get(), 0) != 0 ||
      ::pwrite(stored->second.get(), text.data(), text.size(), 0) < 0) {
    throw_system_error(errno, "rewrite " + name);
  }
}

bool ServiceStandIn::listen_until(const std::function<bool()>& condition) {
  return eventually([&] {
    const bool holds = condition();
    while (take_message()) {
    }
    return holds;
  });
}

bool ServiceStandIn::take_message() {
  std::string text(4096, '\0');
  alignas(cmsghdr) std::array<char, CMSG_SPACE(32 * sizeof(int))> control{};
  iovec part{text.data(), text.size()};
  msghdr message{nullptr, 0, &part, 1, control.data(), control.size(), 0};
  const ssize_t size = ::recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC);
  if (size < 0) return false;

  std::map<std::string, std::string> variables;
  std::istringstream lines(text.substr(0, static_cast<size_t>(size)));
  for (std::string name, value; std::getline(lines, name, '=');) {
    std::getline(lines, value);
    last_[name] = variables[name] = std::exchange(value, "");
    ++times_[name];
  }
  if (variables["FDSTOREREMOVE"] == "1") store_.erase(variables["FDNAME"]);

  const cmsghdr* rights = CMSG_FIRSTHDR(&message);
  std::vector<int> numbers(rights != nullptr ? (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0);
  if (!numbers.empty())
    std::memcpy(numbers.data(), CMSG_DATA(rights), numbers.size() * sizeof(int));
  for (const int number : numbers) {
    // Closing any other is the answer to BARRIER=1.
    FileDescriptor descriptor(number);
    if (variables["FDSTORE"] == "1") store_.emplace(variables["FDNAME"], std::move(descriptor));
  }
  return true;
}

}  // namespace ipoib::lab
