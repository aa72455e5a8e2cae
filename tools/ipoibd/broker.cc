#include "tools/ipoibd/broker.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <syslog.h>
#include <systemd/sd-daemon.h>

#include <cerrno>
#include <sstream>
#include <thread>

#include "datapath/base/check.h"
#include "datapath/os/unix_message.h"
#include "netif/host/tap/helper/tap_server.h"
#include "tools/ipoibd/config_file.h"

namespace ipoib {

inline auto fields(Gid& gid) { return std::tie(gid.bytes); }

namespace verbs {
inline auto fields(KernelInterface& m) { return std::tie(m.broadcast, m.index, m.is_up); }
}  // namespace verbs

namespace broker {
namespace {

constexpr uint64_t kBarrierLimitMicroseconds = 5'000'000;

using KernelInterfaces = std::variant<std::vector<verbs::KernelInterface>>;

// Not MAINPID=, nor anything else that would give the daemon a say over systemd.
bool is_permitted(const std::string& line) {
  for (const char* known :
       {"READY=1", "STOPPING=1", "WATCHDOG=1", "FDSTORE=1", "FDSTOREREMOVE=1", "FDPOLL=0"}) {
    if (line == known) return true;
  }
  return (line.starts_with("STATUS=") || line.starts_with("FDNAME=")) && printable(line) == line;
}

template <typename Step>
void repeat_until_closed(Step step) {
  for (;;) {
    try {
      step();
    } catch (const HelperLost&) {
      return;
    } catch (const std::exception&) {
      // A shortage, or a message above the limits.
      std::this_thread::sleep_for(100ms);
    }
  }
}

}  // namespace

Server::Server(std::optional<std::string> config_file, pid_t daemon)
    : config_file_(std::move(config_file)),
      daemon_(daemon),
      notify_socket_(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
  if (!notify_socket_) throw_system_error(errno, "open a socket to the service manager");
  // syslog keeps the pointer.
  static const std::string kName = fmt::format("ipoibd[{}]", daemon);
  ::openlog(kName.c_str(), 0, LOG_DAEMON);
}

helper::Success Server::handle(const Request& request,
                               std::vector<FileDescriptor>& descriptors) const {
  const std::vector<FileDescriptor> given = std::exchange(descriptors, {});
  if (const auto* message = std::get_if<Notify>(&request)) {
    notify(message->text, given);
  } else if (std::holds_alternative<AwaitServiceManager>(request)) {
    sd_notify_barrier(0, kBarrierLimitMicroseconds);
  } else if (std::holds_alternative<ReadConfig>(request)) {
    if (!config_file_) throw Error("the daemon has no configuration file");
    return {.text = read_config_text(*config_file_)};
  } else if (const auto* search = std::get_if<FindKernelInterfaces>(&request)) {
    return {.text = codec::encode<KernelInterfaces>(
                verbs::find_kernel_interfaces(Guid{search->port_guid}))};
  } else {
    descriptors.push_back(verbs::open_link_notices());
  }
  return {};
}

// As sd_notify(3) describes it. The socket is not connected, since systemd may make its own anew.
void Server::notify(const std::string& text, const std::vector<FileDescriptor>& descriptors) const {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (!is_permitted(line))
      throw Error(fmt::format("the helper refuses to send '{}'", printable(line)));
  }
  const char* variable = ::secure_getenv("NOTIFY_SOCKET");
  if (variable == nullptr) throw Error("there is no service manager");
  std::string path = variable;
  if (path.starts_with('@')) path[0] = '\0';
  std::vector<int> numbers(descriptors.size());
  std::ranges::transform(descriptors, numbers.begin(), &FileDescriptor::get);

  const ucred sender{daemon_, ::getuid(), ::getgid()};
  if (send_message(notify_socket_.get(), {text, numbers, path, sender}) >= 0) return;
  // To speak for the daemon takes CAP_SYS_ADMIN. Without it, the unit needs NotifyAccess=all.
  if (errno != EPERM || send_message(notify_socket_.get(), {text, numbers, path}) < 0) {
    throw_system_error(errno, "notify the service manager");
  }
}

void Server::write_log(int priority, std::string_view line) {
  ::syslog(std::clamp(priority, LOG_WARNING, LOG_DEBUG), "%s",
           printable(line.substr(0, kLongestLogLine)).c_str());
}

void Server::serve_requests(const MessageSocket& socket) const {
  repeat_until_closed([&] {
    helper::answer(socket, [this](Datagram& request) {
      return handle(codec::decode<Request>(request.bytes), request.descriptors);
    });
  });
}

void Server::serve_log(const MessageSocket& socket) {
  repeat_until_closed([&] {
    const std::string message = socket.receive(MessageSocket::Wait::kYes).bytes;
    write_log(message.front(), std::string_view(message).substr(1));
  });
}

}  // namespace broker

Broker::Broker(const CommandLine& command_line)
    : local_(std::in_place, command_line.config_file, ::getpid()) {}

helper::Success Broker::call(broker::Request request, std::span<const int> descriptors,
                             std::vector<FileDescriptor>* received) const {
  if (local_) {
    // Only a TAP is stored, and a TAP has a helper.
    IPOIB_CHECK(descriptors.empty());
    std::vector<FileDescriptor> none;
    return local_->handle(request, received != nullptr ? *received : none);
  }
  const std::scoped_lock lock(mutex_);
  return helper::call(helper_->requests, codec::encode(std::move(request)), descriptors, received);
}

void Broker::notify(std::string text, std::span<const int> descriptors) const {
  call(broker::Notify{std::move(text)}, descriptors);
}

verbs::KernelAccess Broker::kernel_access() const {
  const auto find = [this](Guid port) {
    try {
      return std::get<0>(codec::decode<broker::KernelInterfaces>(
          call(broker::FindKernelInterfaces{raw(port)}).text));
    } catch (const Error&) {
      // An unknown interface, which keeps us from leaving any group.
      return std::vector<verbs::KernelInterface>(1);
    }
  };
  const auto open_notices = [this] {
    std::vector<FileDescriptor> received;
    call(broker::OpenLinkNotices{}, {}, &received);
    return std::move(received.at(0));
  };
  return {find, open_notices};
}

void Broker::log(int priority, std::string_view line) const {
  if (local_) return broker::Server::write_log(priority, line);
  try {
    helper_->log.send(static_cast<char>(priority) + std::string(line), MessageSocket::Wait::kYes);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): there is nowhere else to say it.
  }
}

}  // namespace ipoib
