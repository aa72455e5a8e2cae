#include "netif/runtime/loops.h"

namespace ipoib {
namespace {

void watch(Poller& poller, EventSource& source) {
  poller.watch(source.descriptor(), EPOLLIN,
               [&source](uint32_t /*events*/) { source.clear_descriptor(); });
}

}  // namespace

void ControlLoop::start(Poller& poller) {
  watch(poller, management_);
  front_.watch(poller);
}

bool ControlLoop::poll(TimePoint now) {
  if (!retry_.is_pending() || now >= retry_.deadline()) follow_front(now);
  const bool worked = interface_.poll(now);
  status();
  return worked;
}

TimePoint ControlLoop::prepare_to_sleep(TimePoint now) {
  const TimePoint deadline = interface_.prepare_to_sleep(now);
  status();
  if (loss_) return deadline;
  return std::min(deadline, retry_.is_pending() ? retry_.deadline() : front_.prepare_to_sleep(now));
}

void ControlLoop::follow_front(TimePoint now) {
  retry_.clear();
  if (loss_) return;
  try {
    front_.update(interface_, now);
  } catch (const Shortage& shortage) {
    retry_.note(shortage, now);
    ++shortages_;
  } catch (const Error&) {
    lose(std::current_exception());
  }
}

void ControlLoop::lose(const std::exception_ptr& cause, bool is_failure) {
  if (loss_) return;
  loss_ = cause;
  has_failed_ = is_failure;
  front_.note_loss(cause);
  interface_.shut_down(clock_now());
}

void ControlLoop::fail() {
  lose(std::current_exception(), true);
  has_stopped_ = true;
  front_.set_carrier(false);
  status();
}

const LinkStatus& ControlLoop::status() {
  const LocalPort& port = interface_.control().port();
  const LinkStatus current{.has_carrier = interface_.has_carrier() && !has_stopped_,
                           .has_finished = interface_.has_finished() || has_stopped_,
                           .place = front_.place(),
                           .master = front_.master(),
                           .is_bonded = interface_.host().bond.has_value(),
                           .mtu = interface_.host().mtu,
                           .has_automatic_mtu = interface_.has_automatic_mtu(),
                           .lid = port.info.lid,
                           .gid = port.info.gid,
                           .pkey = port.pkey.pkey,
                           .first_pkey = port.info.first_pkey,
                           .shortages = shortages_,
                           .loss = loss_,
                           .has_failed = has_failed_};
  if (std::exchange(status_, current) != current) news_.signal();
  return status_;
}

QueueLoop::QueueLoop(Queue& queue, Adapter& adapter, FrontQueue& host, Runner& control_runner,
                     ControlLoop& control)
    : queue_(queue),
      adapter_(adapter),
      host_(host),
      control_runner_(control_runner),
      control_(control),
      log_sink_([&control_runner](log::Level level, std::string_view line) {
        if (control_runner.posted() >= kMaxLogBacklog) return;
        control_runner.post([level, text = std::string(line)] { log::write(level, text); });
      }) {}

void QueueLoop::start(Poller& poller) {
  log::set_thread_sink(log_sink_);
  watch(poller, adapter_);
  host_.watch(poller);
}

void QueueLoop::fail() {
  host_.note_failure();
  control_runner_.post(
      [&control = control_, cause = std::current_exception()] { control.lose(cause, true); });
}

}  // namespace ipoib
