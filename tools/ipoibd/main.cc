#include <fcntl.h>
#include <sys/resource.h>

#include <cstdio>

#include "tools/ipoibd/arguments.h"
#include "tools/ipoibd/config_file.h"
#include "tools/ipoibd/daemon.h"
#include "tools/ipoibd/logging.h"
#include "tools/ipoibd/privileges.h"

namespace ipoib {
namespace {

// A soft fabric takes a descriptor for each peer.
void allow_many_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// Otherwise a descriptor of ours would take the place of one that the caller closed, and get the
// log, or be closed when we detach.
void fill_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
}

void serve(const CommandLine& command_line, const Options& options, StartReport& report) {
  FileDescriptor signals = catch_signals(command_line);
  allow_many_descriptors();
  // Destroyed last, so that `ipoibctl down` returns when the rest is gone.
  Commands commands;
  std::optional place =
      options.netns ? NetworkNamespace::named(*options.netns) : NetworkNamespace::current();
  Privileges privileges(command_line, options, *place);
  const Logging logging(options, privileges.broker());
  try {
    Daemon daemon(command_line, options, *place, privileges, commands, std::move(signals));
    // The handle would keep the namespace alive.
    place.reset();
    privileges.seal();
    daemon.run(report);
  } catch (const Error& error) {
    // In the background, standard error leads nowhere.
    if (options.in_background && !report.is_awaited()) log::warning("{}", error.what());
    throw;
  }
}

int run(int count, const char* const* arguments) {
  fill_standard_streams();
  StartReport report;
  control::Reply failure;
  try {
    const auto command_line = parse_arguments(count, arguments);
    if (!command_line) return 0;
    const Options options = load_options(*command_line);
    if (command_line->only_checks) {
      std::fputs(to_config_text(options).c_str(), stdout);
      return 0;
    }
    if (options.in_background) {
      auto detached = StartReport::detach();
      if (!detached) return 0;
      report = std::move(*detached);
    }
    serve(*command_line, options, report);
    return 0;
  } catch (const Error& error) {
    failure = {error.exit_status(), error.what()};
  } catch (const std::exception& error) {
    failure = {raw(ExitCode::kOperation), error.what()};
  }
  DescriptorStore::drop_carrier_of_untaken();
  report.send_last_words(failure);
  print_last_words(failure.body);
  return failure.status;
}

}  // namespace
}  // namespace ipoib

int main(int count, char** arguments) { return ipoib::run(count, arguments); }
