#include "tools/ipoibctl/doctor/walk.h"

#include <fmt/format.h>

#include "datapath/base/error.h"
#include "tools/ipoibctl/text.h"

namespace ipoib::doctor {
namespace {

using Status = Finding::Status;

std::string_view name_of(Status status) {
  if (status == Status::kOk) return "ok";
  return status == Status::kSkipped ? "skipped" : "failed";
}

Style style_of(Status status) {
  if (status == Status::kOk) return Style::kGreen;
  return status == Status::kSkipped ? Style::kFaint : Style::kRed;
}

Finding take(const Step& step, const std::string& remedy) {
  try {
    return step.check();
  } catch (const Error& error) {
    return failed_with(error.what(), remedy);
  } catch (const Json::exception&) {
    return failed("the daemon is of another version", "restart it");
  }
}

}  // namespace

Finding failed_with(std::string_view message, std::string remedy_if_none) {
  const size_t end = message.find("; ");
  if (end == std::string_view::npos) return failed(std::string(message), std::move(remedy_if_none));
  return failed(std::string(message.substr(0, end)), std::string(message.substr(end + 2)));
}

Json walk(const Steps& steps, const std::string& remedy, bool is_quiet) {
  Json rows = Json::array();
  for (const Step& step : steps) {
    const Finding found = take(step, remedy);
    const std::string_view status = name_of(found.status);
    rows.push_back({{"step", step.name},
                    {"status", status},
                    {"detail", found.detail},
                    {"remedy", found.remedy}});
    if (!is_quiet) {
      print(fmt::format("  {} {:11} {}\n",
                        paint(style_of(found.status), fmt::format("{:8}", status)), step.name,
                        printable(found.detail)));
    }
    if (found.status == Status::kFailed) break;
  }
  return rows;
}

bool has_failed(const Json& row) { return row.at("status") == name_of(Status::kFailed); }

std::string remedy_line(const Json& row, const std::optional<std::string>& netns) {
  return fmt::format("\nTo mend it{}: {}\n",
                     netns ? ", in network namespace " + printable(*netns) : "",
                     paint(Style::kBold, cell(row, "remedy")));
}

}  // namespace ipoib::doctor
