#include "tools/ipoibd/live_settings.h"

#include <fmt/ranges.h>

#include "datapath/base/error.h"
#include "datapath/base/number.h"
#include "tools/control/keyword.h"
#include "tools/control/protocol.h"

namespace ipoib {
namespace {

struct Change {
  std::optional<Mode> mode;
  bool sets_mtu = false;
  // Nothing for "auto".
  std::optional<size_t> mtu;
  std::optional<PollMode> poll;
  std::optional<log::Level> log_level;
};

[[noreturn]] void refuse(const std::string& message) { throw Error(message, ExitCode::kUsage); }

template <typename Choice>
Choice choose(std::string_view setting, std::string_view value,
              std::initializer_list<Choice> choices) {
  control::Keywords names;
  for (const Choice choice : choices) names.push_back(name_of(choice));
  const auto meant = control::find_keyword(value, names);
  for (const Choice choice : choices) {
    if (name_of(choice) == meant) return choice;
  }
  refuse(
      fmt::format("{} '{}' is not one of {}", setting, printable(value), fmt::join(names, ", ")));
}

std::optional<size_t> parse_mtu(std::string_view value) {
  if (control::find_keyword(value, {"auto"})) return std::nullopt;
  if (const auto mtu = parse_between(value, kSmallestIpv4Mtu, kConnectedMtu)) return mtu;
  refuse(fmt::format("mtu '{}' is not auto or a number from {} to {}", printable(value),
                     kSmallestIpv4Mtu, kConnectedMtu));
}

Change parse_change(std::string_view words) {
  Change change;
  while (!words.empty()) {
    const std::string_view setting = control::take_word(words);
    const std::string_view value = control::take_word(words);
    if (setting == "mode") {
      change.mode = choose(setting, value, {Mode::kDatagram, Mode::kConnected});
    } else if (setting == "mtu") {
      change.sets_mtu = true;
      change.mtu = parse_mtu(value);
    } else if (setting == "poll") {
      change.poll =
          choose(setting, value, {PollMode::kEvent, PollMode::kAdaptive, PollMode::kBusy});
    } else if (setting == "log-level") {
      change.log_level =
          choose(setting, value, {log::Level::kDebug, log::Level::kInfo, log::Level::kWarning});
    } else {
      refuse(fmt::format("the daemon has no setting '{}'; it may be of an older version",
                         printable(setting)));
    }
  }
  return change;
}

size_t largest_mtu(Mode mode) {
  return mode == Mode::kConnected ? kConnectedMtu : kLargestDatagramMtu;
}

bool is_v6(const IpPrefix& prefix) { return prefix.address.is_v6(); }

void check(const Subject& subject, const Change& change) {
  const Options& options = subject.options;
  if (subject.is_programs_port && change.sets_mtu) {
    throw_programs_port(subject, "set its MTU there, or with guest-mtu=");
  }
  if (subject.is_programs_port && change.log_level) {
    throw_programs_port(subject, "set its log level there, with DPDK's --log-level");
  }
  if (change.mode == Mode::kConnected && options.refuses_connections) {
    throw Error("the daemon has no buffers for connections; restart it without --datagram-only");
  }
  if (!change.mtu) return;
  if (*change.mtu > largest_mtu(change.mode.value_or(options.mode))) {
    refuse(fmt::format("mtu {} is above datagram mode's {}; lower it, or set mode connected",
                       *change.mtu, kLargestDatagramMtu));
  }
  if (*change.mtu < kSmallestIpv6Mtu && std::ranges::any_of(options.addresses, is_v6)) {
    refuse(fmt::format("mtu {} is too small for the interface's IPv6 address; make it at least {}",
                       *change.mtu, kSmallestIpv6Mtu));
  }
}

// In one call, so that the host sees no MTU between the old one and the new.
void apply_mode_and_mtu(const Subject& subject, const Change& change) {
  Options& options = subject.options;
  const Mode mode = change.mode.value_or(options.mode);
  const bool changes_mode = std::exchange(options.mode, mode) != mode;
  const bool can_keep_mtu =
      !subject.status.has_automatic_mtu && subject.status.mtu <= largest_mtu(mode);
  const bool sets_mtu = change.sets_mtu || (changes_mode && !can_keep_mtu);
  if (sets_mtu) options.mtu = change.mtu;
  subject.driver.with_interface([&](Interface& interface) {
    if (changes_mode) interface.set_mode(mode);
    if (sets_mtu) interface.set_mtu(change.mtu);
  });
}

}  // namespace

void change_settings(const Subject& subject, std::string_view words) {
  const Change change = parse_change(words);
  check(subject, change);
  apply_mode_and_mtu(subject, change);
  if (change.poll) {
    subject.options.poll = *change.poll;
    subject.driver.set_poll_mode(*change.poll);
  }
  if (change.log_level) {
    subject.options.log_level = *change.log_level;
    log::set_threshold(*change.log_level);
  }
  log::info("set {}", words);
}

Options live_options(const Subject& subject) {
  Options options = subject.options;
  if (subject.status.has_automatic_mtu) return options;
  options.mtu = std::min(subject.status.mtu, largest_mtu(options.mode));
  // The kernel has removed them too.
  if (options.mtu < kSmallestIpv6Mtu) std::erase_if(options.addresses, is_v6);
  return options;
}

void throw_programs_port(const Subject& subject, std::string_view remedy) {
  throw Error(fmt::format("{} is a port of DPDK process {}; {}",
                          printable(subject.status.place.name), ::getpid(), remedy));
}

}  // namespace ipoib
