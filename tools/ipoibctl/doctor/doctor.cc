#include "tools/ipoibctl/doctor/doctor.h"

#include <fmt/core.h>

#include <filesystem>

#include "datapath/base/error.h"
#include "tools/ipoibctl/doctor/step.h"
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

Finding take(const Step& step) {
  try {
    return step.check();
  } catch (const Error& error) {
    return failed_with(error.what(), "read the daemon's log");
  } catch (const Json::exception&) {
    return failed("the daemon is of another version", "restart it");
  }
}

// People get each line as it is known, since a silent subnet manager takes seconds.
class Chart {
 public:
  explicit Chart(bool wants_json) : wants_json_(wants_json) {}

  // With no name, the steps are the machine's.
  void walk(const std::optional<std::string>& name, const Steps& steps) {
    say(fmt::format("{}{}:\n", rows_.empty() ? "" : "\n",
                    name ? printable(*name) : "This machine"));
    for (const Step& step : steps) {
      const auto [status, detail, remedy] = take(step);
      rows_.push_back({{"name", name ? Json(*name) : Json()},
                       {"step", step.name},
                       {"status", name_of(status)},
                       {"detail", detail},
                       {"remedy", remedy}});
      say(fmt::format("  {} {:11} {}\n",
                      paint(style_of(status), fmt::format("{:8}", name_of(status))), step.name,
                      printable(detail)));
      if (status != Status::kFailed) continue;
      is_well_ = false;
      return say(fmt::format("\nTo mend it: {}\n", paint(Style::kBold, printable(remedy))));
    }
  }

  bool finish() const {
    if (wants_json_) print(to_json_line(rows_));
    return is_well_;
  }

 private:
  void say(const std::string& text) const {
    if (!wants_json_) print(text);
  }

  bool wants_json_;
  bool is_well_ = true;
  Json rows_ = Json::array();
};

// What may have kept its daemon from starting comes first.
Steps steps_with_no_daemon(const std::string& name) {
  Steps steps = machine_steps();
  std::error_code missing;
  // On a machine with no adapter, the user means a soft fabric, which needs only privileges.
  const bool has_adapter = !std::filesystem::is_empty("/sys/class/infiniband", missing) && !missing;
  if (!has_adapter) steps.resize(1);
  steps.push_back({"daemon", [name, has_adapter] {
                     return failed("no ipoibd serves it in this network namespace",
                                   fmt::format("ipoibctl up {}{}", shell_word(name),
                                               has_adapter ? "" : " --hca soft:lab"));
                   }});
  return steps;
}

IpAddress parse_peer(const std::string& text) {
  const auto peer = IpAddress::parse(text);
  if (peer && !peer->is_multicast() && !peer->is_unspecified() && *peer != kIpv4Broadcast) {
    return *peer;
  }
  throw Error(fmt::format("'{}' is not a peer's IP address, such as 192.0.2.2", printable(text)),
              ExitCode::kUsage);
}

}  // namespace

Finding failed_with(std::string_view message, std::string remedy_if_none) {
  const size_t end = message.find("; ");
  if (end == std::string_view::npos) return failed(std::string(message), std::move(remedy_if_none));
  return failed(std::string(message.substr(0, end)), std::string(message.substr(end + 2)));
}

bool run(const std::optional<std::string>& name, const std::optional<std::string>& peer,
         bool wants_json) {
  const std::optional<IpAddress> address = peer ? std::optional(parse_peer(*peer)) : std::nullopt;
  const std::vector<std::string> served = interfaces_meant_by(std::nullopt);
  Chart chart(wants_json);
  if (name) {
    const bool is_served = std::ranges::find(served, *name) != served.end();
    chart.walk(name, is_served ? link_steps(*name, address) : steps_with_no_daemon(*name));
  } else {
    if (served.empty()) chart.walk(std::nullopt, machine_steps());
    for (const std::string& each : served) chart.walk(each, link_steps(each, std::nullopt));
  }
  return chart.finish();
}

}  // namespace ipoib::doctor
