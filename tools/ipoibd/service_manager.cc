#include "tools/ipoibd/service_manager.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include <cerrno>
#include <cstdlib>

#include "datapath/base/error.h"

namespace ipoib {
namespace {

constexpr Duration kRetryPause = 100ms;

Duration report_period() {
  // The reason for no carrier can change with no event.
  constexpr Duration kLongest = 5s;
  uint64_t limit = 0;
  if (sd_watchdog_enabled(0, &limit) <= 0) return kLongest;
  return std::min<Duration>(std::chrono::microseconds(limit) / 3, kLongest);
}

}  // namespace

bool is_a_service(const Options& options) {
  return !options.in_background && ::secure_getenv("NOTIFY_SOCKET") != nullptr;
}

ServiceManager::ServiceManager(const Options& options, TimePoint ready_by)
    : is_listening_(is_a_service(options)), period_(report_period()), ready_by_(ready_by) {
  if (!is_listening_) return;
  socket_ = FileDescriptor(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!socket_) throw_system_error(errno, "open a socket to the service manager");
}

// As sd_notify(3) describes it. The socket is not connected, since systemd may make its own anew.
bool ServiceManager::notify(std::string_view message) const {
  const std::string_view path = ::secure_getenv("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const size_t size =
      offsetof(sockaddr_un, sun_path) + path.copy(address.sun_path, sizeof address.sun_path);
  if (path.starts_with('@')) address.sun_path[0] = '\0';
  return ::sendto(socket_.get(), message.data(), message.size(), MSG_NOSIGNAL,
                  reinterpret_cast<const sockaddr*>(&address), static_cast<socklen_t>(size)) >= 0;
}

void ServiceManager::set_complaint(std::string complaint) {
  complaint_ = std::move(complaint);
  report_at_ = kAtOnce;
}

void ServiceManager::note_stopping() {
  if (std::exchange(is_listening_, false)) notify("STOPPING=1\nSTATUS=");
}

void ServiceManager::report(const Link& link, TimePoint now) {
  had_carrier_ = link.has_carrier();
  report_at_ = now + period_;
  std::string message = "WATCHDOG=1\nSTATUS=";
  message += had_carrier_ ? "carrier on" : "no carrier: " + link.control().why_no_carrier();
  if (!complaint_.empty()) message += "; " + complaint_;
  const bool says_ready = ready_by_ != kNever && (had_carrier_ || now >= ready_by_);
  if (says_ready) {
    ready_by_ = kNever;
    message += "\nREADY=1";
  }
  if (notify(message) || !is_shortage(errno)) return;
  report_at_ = now + std::min(period_, kRetryPause);
  if (says_ready) ready_by_ = report_at_;
}

}  // namespace ipoib
