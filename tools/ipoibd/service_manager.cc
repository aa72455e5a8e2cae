#include "tools/ipoibd/service_manager.h"

#include <systemd/sd-daemon.h>

#include <cstdlib>

namespace ipoib {
namespace {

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
    : is_listening_(is_a_service(options)), period_(report_period()), ready_by_(ready_by) {}

void ServiceManager::set_complaint(std::string complaint) {
  complaint_ = std::move(complaint);
  report_at_ = kAtOnce;
}

void ServiceManager::note_stopping() {
  if (std::exchange(is_listening_, false)) sd_notify(0, "STOPPING=1\nSTATUS=");
}

void ServiceManager::report(const Link& link, TimePoint now) {
  had_carrier_ = link.has_carrier();
  report_at_ = now + period_;
  std::string message = "WATCHDOG=1\nSTATUS=";
  message += had_carrier_ ? "carrier on" : "no carrier: " + link.control().why_no_carrier();
  if (!complaint_.empty()) message += "; " + complaint_;
  if (ready_by_ != kNever && (had_carrier_ || now >= ready_by_)) {
    ready_by_ = kNever;
    message += "\nREADY=1";
  }
  sd_notify(0, message.c_str());
}

}  // namespace ipoib
