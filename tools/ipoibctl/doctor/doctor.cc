#include "tools/ipoibctl/doctor/doctor.h"

#include <fmt/format.h>

#include <filesystem>

#include "datapath/base/error.h"
#include "tools/ipoibctl/doctor/walk.h"
#include "tools/ipoibctl/text.h"

namespace ipoib::doctor {
namespace {

class Chart {
 public:
  explicit Chart(bool wants_json) : wants_json_(wants_json) {}

  // With no name, the steps are the machine's.
  void add(const std::optional<std::string>& name, const Steps& steps) {
    say(fmt::format("{}{}:\n", rows_.empty() ? "" : "\n",
                    name ? printable(*name) : "This machine"));
    for (const Json& step : walk(steps, "read the daemon's log", wants_json_)) {
      rows_.emplace_back(Json{{"name", name ? Json(*name) : Json()}}).update(step);
      if (has_failed(step)) say(remedy_line(step));
    }
  }

  bool finish() const {
    if (wants_json_) print(to_json_line(rows_));
    return std::ranges::none_of(rows_, has_failed);
  }

 private:
  void say(const std::string& text) const {
    if (!wants_json_) print(text);
  }

  bool wants_json_;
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

bool run(const std::optional<std::string>& name, const std::optional<std::string>& peer,
         bool wants_json) {
  const std::optional<IpAddress> address = peer ? std::optional(parse_peer(*peer)) : std::nullopt;
  const std::vector<std::string> served = interfaces_meant_by(std::nullopt);
  Chart chart(wants_json);
  if (name) {
    const bool is_served = std::ranges::find(served, *name) != served.end();
    chart.add(name, is_served ? link_steps(*name, address) : steps_with_no_daemon(*name));
  } else {
    if (served.empty()) chart.add(std::nullopt, machine_steps());
    for (const std::string& each : served) chart.add(each, link_steps(each, std::nullopt));
  }
  return chart.finish();
}

}  // namespace ipoib::doctor
