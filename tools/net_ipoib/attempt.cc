#include "tools/net_ipoib/attempt.h"

#include <rte_log.h>

#include <mutex>

namespace ipoib::dpdk {
namespace {

thread_local std::string last_error;

void write_line(uint32_t priority, std::string_view line) {
  static const int type = rte_log_register_type_and_pick_level("lib.ipoib", RTE_LOG_WARNING);
  rte_log(priority, type, "IPOIB: %.*s\n", static_cast<int>(line.size()), line.data());
}

void write_log(log::Level level, std::string_view line) {
  write_line(level == log::Level::kWarning ? RTE_LOG_WARNING
             : level == log::Level::kInfo  ? RTE_LOG_INFO
                                           : RTE_LOG_DEBUG,
             line);
}

int error_number_of(const std::exception& failure) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&failure)) return refusal->error_number;
  const auto* error = dynamic_cast<const Error*>(&failure);
  if (error == nullptr || dynamic_cast<const Shortage*>(error) != nullptr) return ENOMEM;
  return error->exit_status() == static_cast<int>(ExitCode::kUsage) ? EINVAL : EIO;
}

}  // namespace

int attempt(const char* device, const std::function<void()>& action) {
  try {
    action();
    return 0;
  } catch (const std::exception& failure) {
    last_error = failure.what();
    if (device != nullptr)
      write_line(RTE_LOG_ERR, fmt::format("{}: {}", printable(device), last_error));
    return -error_number_of(failure);
  }
}

const char* take_error() {
  thread_local std::string taken;
  taken = std::exchange(last_error, {});
  return taken.c_str();
}

void log_to_dpdk() {
  static std::once_flag once;
  std::call_once(once, [] { log::set_sink(write_log, log::Level::kDebug); });
}

log::Sink named_sink(const std::string& device) {
  return [device](log::Level level, std::string_view line) {
    write_log(level, fmt::format("{}: {}", device, line));
  };
}

}  // namespace ipoib::dpdk
