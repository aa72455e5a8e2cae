#include "datapath/channel.h"

#include "datapath/base/log.h"

namespace ipoib {
namespace {

// Faults a queue whose completions have stopped. Returns when to look again.
TimePoint watch(SendQueue& queue, Duration limit, TimePoint now, Counters& counters) {
  if (queue.state() != SendQueue::State::kFaulted && queue.outstanding() > 0 &&
      queue.watch(now, kWatchdogTick) >= limit) {
    counters.add(Count::kTxWatchdogTimeouts);
    queue.fault("the adapter stopped completing sends");
  }
  return queue.is_idle() ? kNever : now + kWatchdogTick;
}

// The queue pair must be gone already, since the adapter may read the ring's buffers until then.
void discard(SendQueue& queue, Reaper& reaper) {
  queue.drop_backlog(Drop::kTxFlushed);
  queue.reset();
  reaper.remove(queue);
}

}  // namespace

UdChannel::UdChannel(Adapter& adapter, const QueuePairConfig& config, Reaper& reaper,
                     Counters& counters)
    : reaper_(reaper),
      counters_(counters),
      qp_(adapter.create_queue_pair(config)),
      qpn_(qp_->number()),
      queue_(reaper.add(*qp_, IBV_QPT_UD, config.send_depth)) {}

UdChannel::~UdChannel() {
  qp_.reset();
  discard(queue_, reaper_);
}

void UdChannel::configure(const DatagramSettings& settings, TimePoint now) {
  const auto previous = std::exchange(settings_, settings);
  if (previous == settings) return;
  if (!previous && start_queue_pair(*qp_, settings) == 0) return;
  if (previous && previous->pkey_index == settings.pkey_index &&
      change_qkey(*qp_, settings.qkey) == 0) {
    return;
  }
  needs_full_restart_ = true;
  queue_.fault("its keys changed");
  maintain(now);
}

void UdChannel::close(TimePoint now) {
  settings_.reset();
  queue_.drop_backlog(Drop::kTxFlushed);
  queue_.fault("closed");
  move_queue_pair(*qp_, IBV_QPS_ERR);
  drain_deadline_ = now + kDrainLimit;
}

TimePoint UdChannel::maintain(TimePoint now) {
  const TimePoint next_watch = watch(queue_, kWatchdogLimit, now, counters_);
  if (queue_.state() != SendQueue::State::kFaulted) return next_watch;

  if (!drain_deadline_) {
    log::warning("resetting the UD send queue: {}", queue_.fault_cause());
    counters_.add(Count::kTxQueueResets);
    // In SQE the sends flush by themselves and receiving goes on.
    if (qp_->state() != IBV_QPS_SQE) move_queue_pair(*qp_, IBV_QPS_ERR);
    drain_deadline_ = now + kDrainLimit;
  }
  if (queue_.outstanding() > 0 && now < *drain_deadline_) return *drain_deadline_;
  if (!restart()) return settings_ ? now + kDrainLimit : kNever;

  drain_deadline_.reset();
  queue_.pump();
  return queue_.state() == SendQueue::State::kFaulted ? now : now + kWatchdogTick;
}

bool UdChannel::restart() {
  if (settings_ && !needs_full_restart_ && queue_.outstanding() == 0 &&
      qp_->state() == IBV_QPS_SQE && move_queue_pair(*qp_, IBV_QPS_RTS) == 0) {
    queue_.reset();
    return true;
  }
  if (move_queue_pair(*qp_, IBV_QPS_RESET) != 0) return false;
  queue_.reset();
  needs_full_restart_ = !settings_ || start_queue_pair(*qp_, *settings_) != 0;
  if (needs_full_restart_) queue_.fault("the queue pair would not start");
  return !needs_full_restart_;
}

RcChannel::RcChannel(Adapter& adapter, QueuePairConfig config, Qpn endpoint, const PeerId& peer,
                     Reaper& reaper, Counters& counters)
    : reaper_(reaper), counters_(counters), endpoint_(endpoint), peer_(peer) {
  const uint32_t depth = config.send_depth;
  config.send_depth = std::max(depth, 1U);
  qp_ = adapter.create_queue_pair(config);
  qpn_ = qp_->number();
  if (depth > 0) queue_ = &reaper.add(*qp_, IBV_QPT_RC, depth);
}

RcChannel::~RcChannel() {
  qp_.reset();
  if (queue_ != nullptr) discard(*queue_, reaper_);
}

int RcChannel::connect(const ConnectedSettings& settings) {
  // An adapter may take four times the nominal timeout (IBA 9.7.6.1.3).
  watchdog_limit_ =
      kWatchdogLimit + 4 * (settings.retries + 1) * decode_timeout(settings.ack_timeout);
  return start_queue_pair(*qp_, settings);
}

void RcChannel::fail(const char* cause) {
  if (failure() == nullptr) failure_ = cause;
  if (queue_ != nullptr) queue_->fault(cause);
}

const char* RcChannel::failure() const {
  if (queue_ != nullptr && queue_->state() == SendQueue::State::kFaulted) {
    return queue_->fault_cause();
  }
  return failure_;
}

void RcChannel::close(TimePoint now) {
  fail("closed");
  if (queue_ != nullptr) queue_->drop_backlog(Drop::kTxConnectionLost);
  // One that never left RESET has nothing to drain.
  saw_last_wqe_ |= qp_->state() == IBV_QPS_RESET;
  if (!saw_last_wqe_) move_queue_pair(*qp_, IBV_QPS_ERR);
  drain_deadline_ = now + kDrainLimit;
}

bool RcChannel::is_drained(TimePoint now) const {
  // Some adapters never raise the last-WQE event.
  return drain_deadline_ && (now >= *drain_deadline_ ||
                             (saw_last_wqe_ && (queue_ == nullptr || queue_->outstanding() == 0)));
}

TimePoint RcChannel::maintain(TimePoint now) {
  if (drain_deadline_) return *drain_deadline_;
  return queue_ != nullptr ? watch(*queue_, watchdog_limit_, now, counters_) : kNever;
}

}  // namespace ipoib
