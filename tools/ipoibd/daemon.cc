#include "tools/ipoibd/daemon.h"

#include <sys/signalfd.h>

#include <csignal>
#include <random>

#include "tools/ipoibd/open_adapter.h"
#include "tools/ipoibd/open_front.h"
#include "tools/ipoibd/reload.h"

namespace ipoib {
namespace {

constexpr Duration kShortageLogPause = 1min;

LinkConfig link_config(const Options& options, const MtuTakeover& mtu) {
  LinkConfig config{.mode = options.mode,
                    .pkey = options.pkey,
                    .follows_group_mtu = mtu.starts_automatic(),
                    .seed = std::random_device()()};
  DatapathConfig& queues = config.datapath;
  if (options.send_queue) queues.send_depth = *options.send_queue;
  if (options.receive_queue) {
    queues.datagram_receive_depth = queues.connected_receive_depth = *options.receive_queue;
  }
  if (options.refuses_connections) queues.connected_receive_depth = 0;
  return config;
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
               FileDescriptor signals)
    : command_line_(std::move(command_line)),
      options_(options),
      signals_(std::move(signals)),
      service_(options, clock_now() + kCarrierWait),
      store_(options),
      kept_(store_.take_interface(options)),
      mtu_(options, store_.inherited_mtu()),
      config_(link_config(options, mtu_)),
      hca_(open_adapter(options, place)),
      front_(open_front(options, hca_.management->query_port(), place, std::move(kept_))),
      queues_(options, place, config_, *front_),
      link_(hca_, *front_, queues_.seated(config_)) {
  poller_.watch(queues_.bell().descriptor(), EPOLLIN, [this](uint32_t) { queues_.bell().clear(); });
  for (EventSource* source :
       std::array<EventSource*, 2>{hca_.management.get(), hca_.adapters[0].get()}) {
    poller_.watch(source->descriptor(), EPOLLIN,
                  [source](uint32_t) { source->clear_descriptor(); });
  }
  for (const Front::Watch& watch : front_->watches()) {
    poller_.watch(watch.descriptor, watch.events, [this, watch](uint32_t events) {
      front_->take_event({watch.descriptor, events});
    });
  }
  poller_.watch(commands_.descriptor(), EPOLLIN, [this](uint32_t) { commands_.poll(clock_now()); });
  poller_.watch(signals_.get(), EPOLLIN, [this](uint32_t) { take_signal(clock_now()); });
  commands_.serve({options_, config_, link_, *front_, queues_}, [this](TimePoint now) {
    // A script that has just run `ip link set` must see the result.
    front_->catch_up();
    follow_interface(now);
  });
  // Last, so that a start which fails leaves a kept interface as the store describes it.
  const size_t own_mtu = mtu_.start(link_, options_);
  store_.keep(*front_, options_, {own_mtu, front_->master()});
}

void Daemon::run(StartReport& report) {
  MemoryReserve reserve;
  if (report.is_awaited()) report_due_at_ = clock_now() + kCarrierWait;
  while (!link_.has_finished()) {
    const TimePoint now = clock_now();
    reserve.refill(now);
    if (now >= retry_at_.value_or(now)) follow_interface(now);
    const bool worked = link_.poll(now);
    mtu_.follow(link_, options_);
    if (now >= commands_.next_deadline()) commands_.poll(now);
    if (report.is_awaited()) report_start(report, now);
    service_.poll(link_, now);

    if (worked) pacer_.note_work(now);
    poller_.dispatch(worked ? 0s : idle(now));
  }
  if (store_.holds_interface() && !may_be_restarting_) store_.empty();
  if (loss_) throw Error(*loss_);
  log::info("stopped");
}

void Daemon::follow_interface(TimePoint now) {
  retry_at_.reset();
  if (loss_) return;
  try {
    queues_.follow(options_);
    front_->update(link_, now);
    commands_.follow_interface();
    if (is_reload_due_) reload_file();
    store_.update(options_, {mtu_.own(link_, options_), front_->master()});
  } catch (const Shortage& shortage) {
    note_shortage(shortage, now);
  } catch (const Error& error) {
    loss_ = error;
    commands_.stop_listening();
    link_.shut_down(now);
  }
}

void Daemon::note_shortage(const Shortage& shortage, TimePoint now) {
  retry_at_ = now + kShortagePause;
  commands_.note_shortage(now);
  if (now < shortage_logged_until_) return;
  shortage_logged_until_ = now + kShortageLogPause;
  log::warning("{}. The daemon keeps trying", shortage.what());
}

void Daemon::report_start(StartReport& report, TimePoint now) {
  if (link_.has_carrier()) {
    report.send({0, ""});
  } else if (now >= report_due_at_) {
    const std::string there =
        options_.netns ? fmt::format("ip netns exec {} ", printable(*options_.netns)) : "";
    report.send({raw(ExitCode::kOperation),
                 fmt::format("{0} has no carrier: {1}. It keeps trying until {2}ipoibctl down {0}",
                             options_.name, link_.control().why_no_carrier(), there)});
  }
  if (!report.is_awaited()) report_due_at_ = kNever;
}

// How long to wait, now that a turn has found nothing to do.
Duration Daemon::idle(TimePoint now) {
  if (pacer_.keeps_looking(options_.poll, now)) return 0s;
  const TimePoint link_deadline = link_.prepare_to_sleep(now);
  // That last look at the link may itself have brought carrier.
  if (report_due_at_ != kNever && link_.has_carrier()) return 0s;
  const TimePoint front_deadline = loss_ ? kNever : front_->prepare_to_sleep(now);
  return std::min({link_deadline, retry_at_.value_or(front_deadline), commands_.next_deadline(),
                   service_.next_deadline(link_), report_due_at_}) -
         now;
}

void Daemon::take_signal(TimePoint now) {
  signalfd_siginfo signal{};
  if (::read(signals_.get(), &signal, sizeof signal) <= 0) return;
  if (signal.ssi_signo == SIGHUP && command_line_.config_file) {
    is_reload_due_ = true;
    front_->catch_up();
    return follow_interface(now);
  }
  may_be_restarting_ = store_.holds_interface();
  if (may_be_restarting_) front_->freeze_carrier();
  service_.note_stopping();
  link_.shut_down(now);
}

void Daemon::reload_file() {
  try {
    reload({options_, config_, link_, *front_, queues_}, load_options(command_line_));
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
