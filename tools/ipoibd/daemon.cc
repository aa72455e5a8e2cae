#include "tools/ipoibd/daemon.h"

#include <sys/signalfd.h>

#include <csignal>
#include <random>

#include "tools/ipoibd/open_front.h"
#include "tools/ipoibd/reload.h"

namespace ipoib {
namespace {

// Other threads draw on the memory reserve, and only this one refills it.
constexpr Duration kReserveCheck = 5s;

LinkConfig link_config(const Options& options, const MtuTakeover& mtu, bool is_takeover) {
  return {.mode = options.mode,
          .pkey = options.pkey,
          .follows_group_mtu = mtu.starts_automatic(),
          .holds_frames_until = is_takeover ? clock_now() + TapPort::kTakeoverLimit : kAtOnce,
          .datapath = options.datapath_config(),
          .seed = std::random_device()()};
}

bool is_helper_lost(const std::exception_ptr& loss) {
  try {
    if (loss) std::rethrow_exception(loss);
  } catch (const std::exception& error) {
    return dynamic_cast<const HelperLost*>(&error) != nullptr;
  }
  return false;
}

}  // namespace

FileDescriptor catch_signals(const CommandLine& command_line) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) {
    // Under nohup, a hang-up must not stop us.
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    if (number != SIGHUP || action.sa_handler != SIG_IGN || command_line.config_file)
      sigaddset(&signals, number);
  }
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  FileDescriptor descriptor(::signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!descriptor) throw_system_error(errno, "catch signals");
  return descriptor;
}

Daemon::Daemon(CommandLine command_line, const Options& options, const NetworkNamespace& place,
               const Privileges& privileges, Commands& commands, FileDescriptor signals)
    : command_line_(std::move(command_line)),
      options_(options),
      broker_(privileges.broker()),
      commands_(commands),
      signals_(std::move(signals)),
      service_(options, broker_, clock_now() + carrier_wait()),
      store_(options, privileges),
      kept_(store_.take_interface(options)),
      mtu_(options, store_.inherited_mtu()),
      config_(link_config(options, mtu_, kept_.has_value())),
      port_(open_port(port_choice(options, place), options.queues, commands.recorder())),
      port_counters_(port_.management->name()),
      front_(
          open_front(options, port_.management->query_port(), place, privileges, std::move(kept_))),
      driver_(std::move(port_), *front_, config_),
      status_(driver_.status()) {
  poller_.watch(driver_.news().descriptor(), EPOLLIN, [this](uint32_t /*events*/) {
    driver_.news().clear();
    follow_link(clock_now());
  });
  poller_.watch(commands_.descriptor(), EPOLLIN,
                [this](uint32_t /*events*/) { commands_.poll(clock_now()); });
  poller_.watch(signals_.get(), EPOLLIN, [this](uint32_t /*events*/) { take_signal(clock_now()); });
  commands_.serve(subject(), [this](TimePoint now) { catch_up(now); });
  driver_.set_poll_mode(options.poll);
  driver_.start_queues(options.cpus);
  // Last, so that a start which fails leaves a kept interface as the store describes it.
  const size_t own_mtu = driver_.with_interface(
      [this](Interface& interface) { return mtu_.start(interface, options_); });
  store_.keep(*front_, options_, {own_mtu, front_->master()});
}

void Daemon::run(StartReport& report) {
  MemoryReserve reserve;
  reserve.refill(clock_now());
  driver_.start_control();
  if (report.is_awaited()) report_due_at_ = clock_now() + carrier_wait();
  while (!status_.has_finished) {
    const TimePoint now = clock_now();
    reserve.refill(now);
    if (now >= retry_.deadline()) follow_link(now);
    if (now >= commands_.next_deadline()) commands_.poll(now);
    if (report.is_awaited()) report_start(report, now);
    if (now >= heartbeat_deadline()) send_heartbeat(now);
    if (now >= service_.next_deadline(status_.has_carrier)) {
      // This passes through every thread, so the watchdog notices any that has stopped.
      driver_.catch_up_queues();
      catch_up(now);
      service_.report(why_no_carrier(), now);
    }
    if (status_.has_finished) break;
    poller_.dispatch(std::min({retry_.deadline(), commands_.next_deadline(),
                               service_.next_deadline(status_.has_carrier), report_due_at_,
                               heartbeat_deadline(), now + kReserveCheck}) -
                     now);
  }
  // As after a crash, the next daemon takes over the interface.
  if (is_helper_lost(status_.loss) && store_.holds_interface()) {
    may_be_restarting_ = true;
    driver_.with_interface([this](Interface& /*interface*/) { front_->freeze_carrier(); });
  }
  if (store_.holds_interface() && !may_be_restarting_ && !status_.has_failed) store_.empty();
  if (status_.loss) std::rethrow_exception(status_.loss);
  log::info("stopped");
}

// A script that has just run `ip link set` must see the result.
void Daemon::catch_up(TimePoint now) {
  driver_.catch_up();
  follow_link(now);
}

void Daemon::follow_link(TimePoint now) {
  retry_.clear();
  const uint64_t shortages = std::exchange(status_, driver_.status()).shortages;
  if (status_.shortages != shortages) commands_.note_shortage(now);
  if (status_.loss) return commands_.stop_listening();
  try {
    commands_.follow_interface();
    if (is_reload_due_) reload_file();
    const size_t own_mtu = driver_.with_interface([this](Interface& interface) {
      mtu_.follow(interface, options_);
      return mtu_.own(interface, options_);
    });
    store_.update(options_, {own_mtu, status_.master});
  } catch (const Shortage& shortage) {
    retry_.note(shortage, now);
    commands_.note_shortage(now);
  } catch (const Error&) {
    driver_.lose();
  }
}

void Daemon::send_heartbeat(TimePoint now) {
  heartbeat_at_ = now + Front::kHeartbeatPeriod;
  driver_.catch_up_queues();
  driver_.with_interface([this](Interface& /*interface*/) { front_->note_heartbeat(); });
}

std::string Daemon::why_no_carrier() {
  return driver_.with_interface(
      [](const Interface& interface) { return interface.control().why_no_carrier(); });
}

void Daemon::report_start(StartReport& report, TimePoint now) {
  if (status_.has_carrier || command_line_.skips_carrier_wait) {
    // Whoever hears of the carrier must find it on the interface, with the MTU that goes with it.
    catch_up(now);
    report.send({0, ""});
  } else if (now >= report_due_at_) {
    const std::string there =
        options_.netns ? fmt::format("-n {} ", printable(*options_.netns)) : "";
    report.send({raw(ExitCode::kOperation),
                 fmt::format("{0} has no carrier: {1}. It keeps trying until ipoibctl {2}down {0}",
                             options_.name, why_no_carrier(), there)});
  }
  if (!report.is_awaited()) report_due_at_ = kNever;
}

void Daemon::take_signal(TimePoint now) {
  signalfd_siginfo signal{};
  if (::read(signals_.get(), &signal, sizeof signal) <= 0) return;
  if (signal.ssi_signo == SIGHUP && command_line_.config_file) {
    is_reload_due_ = true;
    return catch_up(now);
  }
  MemoryReserve::note_stopping();
  may_be_restarting_ = store_.holds_interface();
  service_.note_stopping();
  driver_.with_interface([&](Interface& interface) {
    if (may_be_restarting_) front_->freeze_carrier();
    interface.shut_down(now);
  });
}

void Daemon::reload_file() {
  try {
    reload(subject(), load_options(command_line_, broker_.read_config()));
    driver_.catch_up();
    service_.set_complaint("");
    log::info("reloaded {}", printable(*command_line_.config_file));
  } catch (const Shortage&) {
    throw;
  } catch (const Error& error) {
    const std::string complaint = fmt::format("the reload changed nothing: {}", error.what());
    service_.set_complaint(complaint);
    log::warning("{}", complaint);
  }
  is_reload_due_ = false;
}

}  // namespace ipoib
