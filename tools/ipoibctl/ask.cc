#include "tools/ipoibctl/ask.h"

#include "datapath/base/error.h"
#include "tools/control/client.h"

namespace ipoib {
namespace {

// No report is deeper, and copying or printing one that was would use up the stack.
constexpr int kDeepestReport = 4;

Json fetch(control::Client& daemon, std::string_view command) {
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kDeepestReport) control::throw_other_version(daemon.name());
    return true;
  };
  return Json::parse(daemon.ask(command), limit_depth, false);
}

}  // namespace

Json ask(const std::string& name, std::string_view command) {
  return ask(control::Client::connect(name), command);
}

Json ask_rows(const std::string& name, std::string_view command) {
  return ask_rows(control::Client::connect(name), command);
}

Json ask(control::Client daemon, std::string_view command) {
  Json report = fetch(daemon, command);
  if (!report.is_object()) control::throw_other_version(daemon.name());
  return report;
}

Json ask_rows(control::Client daemon, std::string_view command) {
  Json report = fetch(daemon, command);
  if (!report.is_array() || !std::ranges::all_of(report, &Json::is_object)) {
    control::throw_other_version(daemon.name());
  }
  return report;
}

std::vector<std::string> interfaces_meant_by(const std::optional<std::string>& name) {
  return name ? std::vector{*name} : control::Client::interfaces();
}

}  // namespace ipoib
