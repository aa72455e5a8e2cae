#include "tools/ipoibd/service_manager.h"

#include <systemd/sd-daemon.h>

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

ServiceManager::ServiceManager(const Options& options, const Broker& broker, TimePoint ready_by)
    : broker_(broker),
      is_listening_(is_a_service(options)),
      period_(report_period()),
      ready_by_(ready_by) {}

bool ServiceManager::notify(std::string message) const {
  try {
    broker_.notify(std::move(message));
  } catch (const Shortage&) {
    return false;
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return true;
}

void ServiceManager::set_complaint(std::string complaint) {
  complaint_ = std::move(complaint);
  report_at_ = kAtOnce;
}

void ServiceManager::note_stopping() {
  if (std::exchange(is_listening_, false)) notify("STOPPING=1\nSTATUS=");
}

void ServiceManager::report(const std::string& why_no_carrier, TimePoint now) {
  had_carrier_ = why_no_carrier.empty();
  report_at_ = now + period_;
  std::string message = "WATCHDOG=1\nSTATUS=";
  message += had_carrier_ ? "carrier on" : "no carrier: " + why_no_carrier;
  if (!complaint_.empty()) message += "; " + complaint_;
  const bool says_ready = ready_by_ != kNever && (had_carrier_ || now >= ready_by_);
  if (says_ready) {
    ready_by_ = kNever;
    message += "\nREADY=1";
  }
  if (notify(message)) return;
  report_at_ = now + std::min(period_, kRetryPause);
  if (says_ready) ready_by_ = report_at_;
}

}  // namespace ipoib
