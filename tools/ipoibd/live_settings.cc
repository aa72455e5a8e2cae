#include "tools/ipoibd/live_settings.h"

#include "datapath/base/error.h"
#include "datapath/base/number.h"

namespace ipoib {
namespace {

[[noreturn]] void refuse(const std::string& message) { throw Error(message, ExitCode::kUsage); }

template <typename Choice>
Choice choose(std::string_view setting, std::string_view value,
              std::initializer_list<Choice> choices) {
  std::string names;
  for (const Choice choice : choices) {
    if (name_of(choice) == value) return choice;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", name_of(choice));
  }
  refuse(fmt::format("{} '{}' is not one of {}", setting, printable(value), names));
}

size_t largest_mtu(Mode mode) {
  return mode == Mode::kConnected ? kConnectedMtu : kLargestDatagramMtu;
}

bool is_v6(const IpPrefix& prefix) { return prefix.address.is_v6(); }

void apply_mtu(const Subject& subject, std::optional<size_t> mtu) {
  subject.options.mtu = mtu;
  subject.driver.with_interface([mtu](Interface& interface) { interface.set_mtu(mtu); });
}

void change_mode(const Subject& subject, Mode mode) {
  if (mode == Mode::kConnected && subject.options.refuses_connections) {
    throw Error("the daemon has no buffers for connections; restart it without --datagram-only");
  }
  if (std::exchange(subject.options.mode, mode) == mode) return;
  const bool keeps_mtu =
      !subject.status.has_automatic_mtu && subject.status.mtu <= largest_mtu(mode);
  subject.driver.with_interface([mode](Interface& interface) { interface.set_mode(mode); });
  if (!keeps_mtu) apply_mtu(subject, std::nullopt);
}

void change_mtu(const Subject& subject, std::string_view value) {
  if (value == "auto") return apply_mtu(subject, std::nullopt);
  const auto mtu = parse_between(value, kSmallestIpv4Mtu, kConnectedMtu);
  if (!mtu) {
    refuse(fmt::format("mtu '{}' is not auto or a number from {} to {}", printable(value),
                       kSmallestIpv4Mtu, kConnectedMtu));
  }
  if (*mtu > largest_mtu(subject.options.mode)) {
    refuse(fmt::format("mtu {} is above datagram mode's {}; lower it, or set mode connected first",
                       *mtu, kLargestDatagramMtu));
  }
  if (*mtu < kSmallestIpv6Mtu && std::ranges::any_of(subject.options.addresses, is_v6)) {
    refuse(
        fmt::format("the interface's IPv6 address needs an mtu of at least {}", kSmallestIpv6Mtu));
  }
  apply_mtu(subject, mtu);
}

}  // namespace

void change_setting(const Subject& subject, std::string_view setting, std::string_view value) {
  if (setting == "mode") {
    change_mode(subject, choose(setting, value, {Mode::kDatagram, Mode::kConnected}));
  } else if (setting == "mtu") {
    change_mtu(subject, value);
  } else if (setting == "poll") {
    subject.options.poll =
        choose(setting, value, {PollMode::kEvent, PollMode::kAdaptive, PollMode::kBusy});
    subject.driver.set_poll_mode(subject.options.poll);
  } else {
    refuse(fmt::format("there is no setting '{}'; choose mode, mtu or poll", printable(setting)));
  }
  log::info("{} is set to {}", setting, value);
}

Options live_options(const Subject& subject) {
  Options options = subject.options;
  if (subject.status.has_automatic_mtu) return options;
  options.mtu = std::min(subject.status.mtu, largest_mtu(options.mode));
  // The kernel has removed them too.
  if (options.mtu < kSmallestIpv6Mtu) std::erase_if(options.addresses, is_v6);
  return options;
}

}  // namespace ipoib
