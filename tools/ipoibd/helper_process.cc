#include "tools/ipoibd/helper_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <syslog.h>

#include <cerrno>
#include <csignal>
#include <thread>

#include "datapath/hca/soft/shm/fabric_directory.h"
#include "netif/host/tap/helper/tap_server.h"
#include "tools/ipoibd/logging.h"
#include "tools/ipoibd/open_front.h"
#include "tools/ipoibd/sandbox/capabilities.h"
#include "tools/ipoibd/sandbox/syscall_filter.h"

namespace ipoib {
namespace {

// The helper must not keep the start report's pipe open, nor a TAP from systemd's store.
void close_all_but(const std::set<int>& kept) {
  const auto close_between = [](int first, int end) {
    if (first >= end || ::close_range(first, end - 1, 0) == 0) return;
    // Linux has close_range since 5.9. Inherited descriptors have low numbers.
    constexpr int kMostInherited = 1024;
    for (int number = first; number < std::min(end, kMostInherited); ++number) ::close(number);
  };
  int next = STDERR_FILENO + 1;
  for (const int descriptor : kept) close_between(std::exchange(next, descriptor + 1), descriptor);
  close_between(next, std::numeric_limits<int>::max());
}

// It ends when the daemon's channels close, and not at a signal for the whole group. It may have a
// bond's carrier to turn off then, so the daemon's death only wakes it if it has been stopped.
void follow_only(pid_t daemon) {
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGPIPE}) std::signal(number, SIG_IGN);
  ::prctl(PR_SET_PDEATHSIG, SIGCONT);
  if (::getppid() != daemon) ::_exit(0);
}

[[noreturn]] void run_helper(const CommandLine& command_line, const Options& options, int place,
                             helper::Channels tap, const broker::Channels& broker, pid_t daemon) {
  ::prctl(PR_SET_NAME, "ipoibd-helper");
  close_all_but({place, tap.requests.descriptor(), tap.events.descriptor(),
                 broker.requests.descriptor(), broker.log.descriptor()});
  // They outlive the try block, since the threads run until the process ends.
  std::optional<broker::Server> server;
  std::thread log;
  try {
    keep_only(helper_capabilities());
    follow_only(daemon);
    server.emplace(command_line.config_file, daemon);
    filter_helper_calls();
    // Neither a slow syslog nor a slow systemd may hold up the interface.
    std::thread([&] { server->serve_requests(broker.requests); }).detach();
    if (options.in_background) log = std::thread([&] { broker::Server::serve_log(broker.log); });
    helper::TapServer(std::move(tap), front_config(options),
                      NetworkNamespace(FileDescriptor(place)),
                      [&] {
                        return command_line.config_file ? load_options(command_line).addresses
                                                        : options.addresses;
                      })
        .run();
    // The last daemon of a soft fabric leaves it empty, and may be unable to remove it.
    if (const auto fabric = options.soft_fabric()) ::rmdir(soft::fabric_path(*fabric).c_str());
    if (log.joinable()) log.join();
    ::_exit(0);
  } catch (const std::exception& error) {
    if (options.in_background) broker::Server::write_log(LOG_WARNING, error.what());
    print_last_words(error.what());
    ::_exit(raw(ExitCode::kOperation));
  }
}

}  // namespace

HelperProcess::HelperProcess(const CommandLine& command_line, const Options& options,
                             const NetworkNamespace& place) {
  auto tap_requests = MessageSocket::make_pair();
  auto tap_events = MessageSocket::make_pair();
  auto broker_requests = MessageSocket::make_pair();
  auto log = MessageSocket::make_pair();
  const pid_t daemon = ::getpid();
  id_ = ::fork();
  if (id_ < 0) throw_system_error(errno, "start the privileged helper");
  if (id_ == 0) {
    run_helper(command_line, options, place.descriptor(),
               {std::move(tap_requests.second), std::move(tap_events.second)},
               {std::move(broker_requests.second), std::move(log.second)}, daemon);
  }
  tap_ = {std::move(tap_requests.first), std::move(tap_events.first)};
  broker_.emplace(broker::Channels{std::move(broker_requests.first), std::move(log.first)});
}

HelperProcess::~HelperProcess() {
  tap_.reset();
  broker_.reset();
  const TimePoint give_up_at = clock_now() + kExitLimit;
  while (::waitpid(id_, nullptr, WNOHANG) == 0 && clock_now() < give_up_at)
    std::this_thread::sleep_for(1ms);
}

}  // namespace ipoib
