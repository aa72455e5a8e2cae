#include "tools/ipoibd/commands.h"

#include "datapath/base/number.h"
#include "tools/ipoibd/live_settings.h"

namespace ipoib {
namespace {

// Any user may run `doctor`, and none may bury the subnet manager with it.
constexpr Duration kReadersProbePause = 1s;
constexpr const char* kDone = "{}";

template <typename Value>
Value require(const std::optional<Value>& value, std::string_view text) {
  if (value) return *value;
  throw Error(fmt::format("the daemon cannot use '{}'", printable(text)), ExitCode::kUsage);
}

// memif's, which its clients must give.
bool has_secret(const Options& options) {
  return (options.vdev + options.eal).find("secret=") != std::string::npos;
}

// The same after a restart, so that children who outlive one are still found.
control::Family family_of(const Subject& subject) {
  const InterfacePlace& place = subject.status.place;
  const uint64_t seed = hash_combine(subject.status.gid.hash(), place.namespace_inode);
  return control::Family{
      hash_bytes({reinterpret_cast<const uint8_t*>(place.name.data()), place.name.size()}, seed)};
}

}  // namespace

Commands::Commands()
    : server_([this](std::string_view command, bool may_change) {
        return execute(command, may_change);
      }) {}

void Commands::serve(const Subject& subject, std::function<void(TimePoint)> catch_up) {
  subject_.emplace(subject);
  catch_up_ = std::move(catch_up);
  family_ = family_of(subject);
  if (const char* text = ::secure_getenv(control::kFamilyVariable)) {
    server_.join(require(control::parse_family(text), text));
  }
  follow_interface();
}

void Commands::follow_interface() {
  const bool has_tap = subject_->options.front == FrontKind::kTap;
  const LinkStatus& status = subject_->status;
  server_.follow(status.place, has_tap ? control::Face::kTap : control::Face::kNoTap);
  recorder_.set_port({status.lid, status.gid, status.pkey, status.first_pkey});
}

void Commands::stop_listening() {
  server_.stop_listening();
  if (subject_)
    subject_->driver.with_interface([this](Interface& /*interface*/) { sm_probe_.cancel(); });
}

control::Answer Commands::execute(std::string_view command, bool may_change) {
  const TimePoint now = clock_now();
  check_owner(command);
  if (may_change) subject_->driver.catch_up_queues();
  catch_up_(now);
  if (command == "showconf" && has_secret(subject_->options)) {
    check_right(may_change, "read the secret of");
  }
  if (auto report = make_report(command, *subject_)) return *report;
  if (command == "lineage") return make_lineage_report(*subject_, to_string(family_));
  if (command == "place") {
    return fmt::format(R"({{"namespace":{},"family":"{}"}})",
                       subject_->status.place.namespace_inode, to_string(family_));
  }
  if (auto report = diagnose(command, may_change, now)) return *report;

  std::string_view rest = command;
  const std::string_view verb = control::take_word(rest);
  if (command == "down") {
    check_right(may_change, "stop");
    subject_->driver.with_interface([now](Interface& interface) { interface.shut_down(now); });
    return fmt::format("\"{}\"", to_string(family_));
  }
  if (verb == "set") {
    check_right(may_change, "change");
    change_settings(*subject_, rest);
    catch_up_(now);
    return std::string(kDone);
  }
  if (command == "flush") {
    check_right(may_change, "flush the neighbours of");
    subject_->driver.with_interface(
        [now](Interface& interface) { interface.flush_neighbours(now); });
    return std::string(kDone);
  }
  if (verb == "capture") {
    check_right(may_change, "capture");
    auto [descriptor, lease] =
        recorder_.start(require(parse_between(rest, 1U, capture::kLongestFrame), rest));
    return {kDone, descriptor, std::move(lease)};
  }
  throw Error(fmt::format("the daemon has no command '{}'; it may be of an older version",
                          printable(command)),
              ExitCode::kUsage);
}

// These send no more than a UDP socket can make the link send, and for other users only slowly.
std::optional<std::string> Commands::diagnose(std::string_view command, bool may_change,
                                              TimePoint now) {
  if (command == "probe-sm" || command == "sm") {
    return make_sm_report(subject_->driver.with_interface([&](Interface& interface) {
      if (command == "probe-sm")
        sm_probe_.start(interface.control(), may_change ? 0s : kReadersProbePause, now);
      return sm_probe_.result();
    }));
  }

  std::string_view rest = command;
  const std::string_view verb = control::take_word(rest);
  if (verb != "probe" && verb != "reach") return std::nullopt;
  // With no TAP, other users have no such socket.
  if (subject_->options.front != FrontKind::kTap) check_right(may_change, "send on");
  const IpAddress peer = require(IpAddress::parse(std::string(rest)), rest);
  if (verb == "probe" && (may_change || now >= readers_may_probe_at_)) {
    subject_->driver.with_interface([&](Interface& interface) { interface.probe(peer); });
    if (!may_change) readers_may_probe_at_ = now + kReadersProbePause / 4;
  }
  return reach_peer(*subject_, peer, now);
}

void Commands::check_owner(std::string_view command) const {
  if (!subject_->is_programs_port) return;
  if (command == "down") throw_programs_port(*subject_, "only that can close it");
  if (command == "showconf") {
    throw_programs_port(*subject_, "its settings are that program's --vdev arguments");
  }
}

void Commands::check_right(bool may_change, std::string_view action) const {
  if (may_change) return;
  const std::string owner = ::geteuid() == 0 ? "" : fmt::format(" or user {}", ::geteuid());
  throw Error(fmt::format("only root{} may {} {}; try sudo", owner, action,
                          printable(subject_->status.place.name)));
}

}  // namespace ipoib
