#include "tools/ipoibd/options.h"

#include <sstream>

#include "datapath/base/error.h"
#include "datapath/hca/soft/shm/fabric_directory.h"
#include "netif/host/dpdk/secrets.h"
#include "tools/ipoibd/config_file.h"
#include "tools/ipoibd/inheritance.h"
#include "tools/ipoibd/settings.h"

namespace ipoib {
namespace {

[[noreturn]] void refuse(const std::string& place, const std::string& message) {
  throw Error(place.empty() ? message : place + ": " + message, ExitCode::kUsage);
}

// Words a complaint about settings as the user wrote them: as options, as a device's arguments, or
// as keys with a place.
class Complaint {
 public:
  explicit Complaint(std::span<const Assignment> assignments) : assignments_(assignments) {}

  // `term` is an option, perhaps with a value: "--mode connected".
  std::string spell(std::string_view term) {
    const std::string_view option = term.substr(0, term.find(' '));
    const Setting& setting = *std::ranges::find(all_settings(), option, &Setting::option);
    const auto given = std::ranges::find(assignments_, &setting, &Assignment::setting);
    const std::string_view value = term.substr(std::min(option.size() + 1, term.size()));
    if (std::ranges::any_of(assignments_, &Assignment::is_devarg))
      return fmt::format("{}={}", option.substr(2), value);
    if (given != assignments_.end() && place_.empty()) place_ = given->place;
    if ((given != assignments_.end() ? given->place : place_).empty()) return std::string(term);
    return fmt::format("{}={}", setting.key, value);
  }

  // Each {} is a term. The first is the one at fault.
  template <typename... Terms>
  [[noreturn]] void raise(const std::string& format, const Terms&... terms) {
    std::array spelled{spell(terms)...};
    const std::string message = std::apply(
        [&](auto&... words) { return fmt::format(fmt::runtime(format), words...); }, spelled);
    refuse(place_, message);
  }

 private:
  std::span<const Assignment> assignments_;
  std::string place_;
};

bool names_a_device(const std::string& eal_arguments) {
  std::istringstream words(eal_arguments);
  for (std::string word; words >> word;) {
    if (word.starts_with("-a") || word.starts_with("--allow") || word.starts_with("--vdev")) {
      return true;
    }
  }
  return false;
}

void check_adapter(const Options& options, Complaint& complaint) {
  const auto fabric = options.soft_fabric();
  if (!fabric) {
    if (options.guid)
      complaint.raise("{} is for a soft fabric; add {}", "--guid", "--hca soft:NAME");
    return;
  }
  if (!soft::is_fabric_name(*fabric)) {
    complaint.raise(
        "{} cannot name a soft fabric; use 1 to 64 letters, digits, dots, dashes or underscores",
        "--hca " + options.hca);
  }
  const std::string not_for_it = "{} is not for a soft fabric; leave it out";
  if (options.gid_index) complaint.raise(not_for_it, "--gid-index");
  if (options.roce_group) complaint.raise(not_for_it, "--roce-group");
  if (options.traffic_class) complaint.raise(not_for_it, "--traffic-class");
  if (options.service_level) complaint.raise(not_for_it, "--service-level");
  if (options.avoids_srq) complaint.raise(not_for_it, "--no-srq");
}

void check_link(const Options& options, Complaint& complaint) {
  if (options.own_cm && options.refuses_connections) {
    complaint.raise("{} cannot go with {}", "--datagram-only", "--own-cm");
  }
  if (options.mode == Mode::kConnected && options.refuses_connections) {
    complaint.raise("{} cannot go with {}", "--datagram-only", "--mode connected");
  }
  if (!options.mtu) return;
  const std::string mtu = fmt::format("--mtu {}", *options.mtu);
  if (options.mode == Mode::kDatagram && options.mtu > kLargestDatagramMtu) {
    complaint.raise(
        fmt::format("{{}} is above datagram mode's {}; lower it, or set {{}}", kLargestDatagramMtu),
        mtu, "--mode connected");
  }
  const auto is_v6 = [](const IpPrefix& prefix) { return prefix.address.is_v6(); };
  if (options.mtu < kSmallestIpv6Mtu && std::ranges::any_of(options.addresses, is_v6)) {
    complaint.raise(
        fmt::format("{{}} is too small for an IPv6 {{}}; make it at least {}", kSmallestIpv6Mtu),
        mtu, "--address");
  }
}

void check_front(const Options& options, Complaint& complaint) {
  if (!options.cpus.empty() && options.cpus.size() != options.queues) {
    complaint.raise("{} must list one CPU for each queue of {}", "--cpus",
                    fmt::format("--queues {}", options.queues));
  }
  if (options.front == FrontKind::kTap) {
    if (!options.vdev.empty()) complaint.raise("{} needs {}", "--vdev", "--front dpdk");
    if (!options.eal.empty()) complaint.raise("{} needs {}", "--eal", "--front dpdk");
    return;
  }
  if (options.vdev.empty() && !names_a_device(options.eal)) {
    complaint.raise("{} needs a device; give {}, or name one with -a in {}", "--front dpdk",
                    "--vdev", "--eal");
  }
  if (options.netns) {
    complaint.raise("{} cannot go with {}, which makes no interface", "--netns", "--front dpdk");
  }
}

void assign(Options& options, const Assignment& assignment) {
  const auto& [setting, value, place, is_devarg] = assignment;
  std::string problem;
  try {
    if (setting->read(options, value)) return;
    problem =
        fmt::format("'{}' is not {}", dpdk::printable_without_secrets(value), setting->expected);
  } catch (const Error& ambiguity) {
    problem = ambiguity.what();
  }
  if (is_devarg) refuse("", fmt::format("{}={}", setting->option.substr(2), problem));
  refuse(place, place.empty() ? fmt::format("{} {}", setting->option, problem)
                              : fmt::format("{}={}", setting->key, problem));
}

std::vector<Assignment> inherited_assignments() {
  std::vector<Assignment> inherited;
  const char* text = ::secure_getenv(kInheritedVariable);
  std::istringstream words(text != nullptr ? text : "");
  for (std::string option, value; std::getline(words >> std::ws, option, '=') && words >> value;) {
    const auto setting = std::ranges::find(all_settings(), option, &Setting::option);
    if (setting == all_settings().end()) {
      refuse("", fmt::format("the parent passes on '{}', which is no option of this version; "
                             "restart the parent",
                             printable(option)));
    }
    inherited.push_back({&*setting, value});
  }
  return inherited;
}

bool describes_a_link(std::span<const Assignment> assignments) {
  Options options;
  for (const Assignment& assignment : assignments) assign(options, assignment);
  try {
    Complaint complaint(assignments);
    check_link(options, complaint);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Adds each of the parent's settings that the child's own neither replace nor rule out.
void inherit(std::vector<Assignment>& assignments) {
  for (const Assignment& inherited : inherited_assignments()) {
    if (std::ranges::count(assignments, inherited.setting, &Assignment::setting) != 0) continue;
    assignments.push_back(inherited);
    if (!describes_a_link(assignments)) assignments.pop_back();
  }
}

}  // namespace

std::string_view name_of(Mode mode) { return mode == Mode::kConnected ? "connected" : "datagram"; }

std::string_view name_of(FrontKind front) { return front == FrontKind::kDpdk ? "dpdk" : "tap"; }

std::string_view name_of(PollMode mode) {
  switch (mode) {
    case PollMode::kEvent: return "event";
    case PollMode::kAdaptive: return "adaptive";
    case PollMode::kBusy: return "busy";
  }
  return {};
}

std::string_view name_of(log::Level level) {
  switch (level) {
    case log::Level::kDebug: return "debug";
    case log::Level::kInfo: return "info";
    case log::Level::kWarning: return "warning";
  }
  return {};
}

DatapathConfig Options::datapath_config() const {
  DatapathConfig config;
  if (send_queue) config.send_depth = *send_queue;
  if (receive_queue)
    config.datagram_receive_depth = config.connected_receive_depth = *receive_queue;
  if (refuses_connections) config.connected_receive_depth = 0;
  return config;
}

std::optional<std::string> Options::soft_fabric() const {
  constexpr std::string_view kPrefix = "soft:";
  return hca.starts_with(kPrefix) ? std::optional(hca.substr(kPrefix.size())) : std::nullopt;
}

Options options_from(std::span<const Assignment> assignments) {
  Options options;
  for (const Assignment& assignment : assignments) assign(options, assignment);
  Complaint complaint(assignments);
  check_adapter(options, complaint);
  check_link(options, complaint);
  check_front(options, complaint);
  return options;
}

Options load_options(const CommandLine& command_line) {
  const auto& file = command_line.config_file;
  return load_options(command_line, file ? read_config_text(*file) : "");
}

Options load_options(const CommandLine& command_line, std::string_view config_text) {
  std::vector<Assignment> assignments;
  if (command_line.config_file)
    assignments = parse_config_text(config_text, *command_line.config_file);
  // A bad value is an error even while the command line hides it.
  Options hidden;
  for (const Assignment& assignment : assignments) assign(hidden, assignment);
  for (const Assignment& given : command_line.assignments) {
    std::erase_if(assignments, [&](const auto& stored) { return stored.setting == given.setting; });
  }
  std::ranges::copy(command_line.assignments, std::back_inserter(assignments));
  const bool names_mtu = std::ranges::any_of(
      assignments, [](const Assignment& own) { return own.setting->option == "--mtu"; });
  inherit(assignments);

  Options options = options_from(assignments);
  options.inherits_mtu = options.mtu && !names_mtu;
  options.name = command_line.name;
  options.in_background = command_line.in_background;
  return options;
}

}  // namespace ipoib
