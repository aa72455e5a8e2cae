#include "tools/ipoibctl/ask.h"

#include "datapath/base/error.h"
#include "tools/control/client.h"

namespace ipoib {
namespace {

// No report is deeper, and copying or printing one that was would use up the stack.
constexpr int kDeepestReport = 4;

Json fetch(const std::string& name, std::string_view command) {
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kDeepestReport) control::throw_other_version(name);
    return true;
  };
  return Json::parse(control::Client::connect(name).ask(command), limit_depth, false);
}

}  // namespace

Json ask(const std::string& name, std::string_view command) {
  Json report = fetch(name, command);
  if (!report.is_object()) control::throw_other_version(name);
  return report;
}

Json ask_rows(const std::string& name, std::string_view command) {
  Json report = fetch(name, command);
  if (!report.is_array() || !std::ranges::all_of(report, &Json::is_object)) {
    control::throw_other_version(name);
  }
  return report;
}

std::vector<std::string> interfaces_meant_by(const std::optional<std::string>& name) {
  return name ? std::vector{*name} : control::Client::interfaces();
}

std::exception_ptr visit_each(const std::vector<std::string>& names,
                              const std::function<void(const std::string&)>& visit) {
  std::exception_ptr failure;
  for (const std::string& name : names) {
    try {
      try {
        visit(name);
      } catch (const Json::exception&) {
        control::throw_other_version(name);
      }
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }
  return failure;
}

}  // namespace ipoib
