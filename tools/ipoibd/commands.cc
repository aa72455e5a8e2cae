#include "tools/ipoibd/commands.h"

namespace ipoib {

Commands::Commands()
    : server_([this](std::string_view command, bool may_change) {
        return obey(command, may_change);
      }) {}

void Commands::serve(const Subject& subject, std::function<void(TimePoint)> catch_up) {
  subject_.emplace(subject);
  catch_up_ = std::move(catch_up);
  follow_interface();
}

void Commands::follow_interface() {
  const bool has_tap = subject_->options.front == FrontKind::kTap;
  server_.follow(subject_->front.place(), has_tap ? control::Face::kTap : control::Face::kNoTap);
}

std::string Commands::obey(std::string_view command, bool may_change) {
  const TimePoint now = clock_now();
  catch_up_(now);
  if (auto report = make_report(command, *subject_)) return *report;

  if (command != "down") {
    throw Error(fmt::format("the daemon has no command '{}'; it may be of an older version",
                            printable(command)),
                Blame::kUsage);
  }
  if (!may_change) {
    throw Error(fmt::format("only root or user {} may stop {}; try sudo", ::geteuid(),
                            printable(subject_->front.place().name)));
  }
  subject_->link.shut_down(now);
  return "null";
}

}  // namespace ipoib
