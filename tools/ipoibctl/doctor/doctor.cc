#include "tools/ipoibctl/doctor/doctor.h"

#include <fmt/format.h>

#include <filesystem>

#include "datapath/base/error.h"
#include "datapath/hca/verbs/ports.h"
#include "tools/ipoibctl/doctor/host_reader.h"
#include "tools/ipoibctl/doctor/link_steps.h"
#include "tools/ipoibctl/doctor/master_steps.h"
#include "tools/ipoibctl/doctor/targets.h"
#include "tools/ipoibctl/doctor/walk.h"
#include "tools/ipoibctl/text.h"

namespace ipoib::doctor {
namespace {

class Chart {
 public:
  Chart(std::optional<std::string> netns, bool wants_json)
      : netns_(std::move(netns)), wants_json_(wants_json) {}

  // With no name, the steps are the machine's.
  void add(const std::optional<std::string>& name, const Steps& steps) {
    say(fmt::format("{}{}:\n", rows_.empty() ? "" : "\n",
                    name ? printable(*name) : "This machine"));
    for (const Json& step : walk(steps, "read the daemon's log", wants_json_)) {
      rows_.emplace_back(Json{{"name", name ? Json(*name) : Json()}}).update(step);
      if (has_failed(step)) say(remedy_line(step, netns_));
    }
  }

  bool has_failure() const { return std::ranges::any_of(rows_, has_failed); }

  bool finish() const {
    if (wants_json_) print(to_json_line(rows_));
    return !has_failure();
  }

 private:
  void say(const std::string& text) const {
    if (!wants_json_) print(text);
  }

  std::optional<std::string> netns_;
  bool wants_json_;
  Json rows_ = Json::array();
};

// What may have kept its daemon from starting comes first.
Steps steps_with_no_daemon(const std::string& name) {
  Steps steps = machine_steps(verbs::list_ports);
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

Targets choose_targets(const HostLinks& links, const std::optional<std::string>& name,
                       const std::optional<IpAddress>& peer) {
  const std::vector<std::string> served = interfaces_meant_by(std::nullopt);
  if (name) return targets_named(links, served, *name);
  if (peer) return targets_towards(links, served, *peer, RouteSocket().route_to(*peer, 0));
  return all_targets(links, served);
}

}  // namespace

bool run(const std::optional<std::string>& name, const std::optional<std::string>& peer,
         const std::optional<std::string>& netns, bool wants_json) {
  std::optional<IpAddress> address = peer ? std::optional(parse_peer(*peer)) : std::nullopt;
  const HostLinks links = read_host_links();
  const Targets targets = choose_targets(links, name, address);
  const bool lists_masters = std::ranges::count(targets, Target::Kind::kMaster, &Target::kind) != 0;
  Chart chart(netns, wants_json);
  for (const Target& target : targets) {
    switch (target.kind) {
      case Target::Kind::kMachine: chart.add(std::nullopt, machine_steps(verbs::list_ports)); break;
      case Target::Kind::kServed:
        chart.add(target.name, link_steps(links, *target.name, address, !lists_masters));
        break;
      case Target::Kind::kUnserved:
        chart.add(target.name, steps_with_no_daemon(*target.name));
        break;
      case Target::Kind::kMaster: {
        const HostLink& master = *links.find(*target.name);
        chart.add(target.name, {{step_for(master), [&] { return check_master(links, master); }}});
        // The way to a peer would fail for the same cause, and blame another.
        if (chart.has_failure()) address.reset();
        break;
      }
      case Target::Kind::kExplained:
        chart.add(target.name, {{target.step, [&] { return target.finding; }}});
        break;
    }
  }
  return chart.finish();
}

}  // namespace ipoib::doctor
