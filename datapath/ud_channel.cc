#include "datapath/ud_channel.h"

#include <cerrno>

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib {
namespace {

// Null if the adapter refuses. The caller has the first queue pair's error to report.
std::unique_ptr<QueuePair> make_started(Adapter& adapter, const QueuePairConfig& config,
                                        const DatagramSettings& settings) {
  try {
    auto qp = adapter.create_queue_pair(config);
    return start_queue_pair(*qp, settings) == 0 ? std::move(qp) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

UdChannel::UdChannel(const ChannelServices& services, const QueuePairConfig& config,
                     ReceiveQueue& receives)
    : UdChannel(services, config, receives, {}, services.adapter.create_queue_pair(config), {}) {}

UdChannel::UdChannel(const ChannelServices& services, const QueuePairConfig& config,
                     ReceiveQueue& receives, std::optional<Qpn> endpoint,
                     std::unique_ptr<QueuePair> qp, const std::optional<DatagramSettings>& settings)
    : Channel(services),
      config_(config),
      qp_(std::move(qp)),
      endpoint_(endpoint.value_or(qp_->number())),
      qpn_(qp_->number()),
      queue_(services.reaper.add(*qp_, IBV_QPT_UD, config.send_depth,
                                 settings ? kOwnCqEntries : config.send_depth)),
      own_receives_(config.srq == nullptr ? &receives : nullptr),
      settings_(settings) {
  if (settings_ && own_receives_ != nullptr) own_receives_->start_on(*qp_);
}

UdChannel::~UdChannel() {
  qp_.reset();
  discard(queue_);
}

void UdChannel::configure(const DatagramSettings& settings, TimePoint now) {
  const auto previous = std::exchange(settings_, settings);
  if (previous == settings) return;
  const auto start_over = [this] {
    has_stale_keys_ = true;
    queue_.fault("its keys changed");
  };
  if (queue_.state() == SendQueue::State::kFaulted ||
      (previous && previous->pkey_index != settings.pkey_index)) {
    start_over();
  } else {
    const bool is_new = !previous;
    run(
        [this, settings, is_new] {
          return is_new ? start_queue_pair(*qp_, settings) : change_qkey(*qp_, settings.qkey);
        },
        [this, start_over, is_new](int error) {
          start_error_ = error;
          if (error != 0) return start_over();
          if (is_new && own_receives_ != nullptr) own_receives_->start_on(*qp_);
        });
  }
  services_.timer.schedule(maintain(now));
}

void UdChannel::renew(TimePoint now) {
  awaits_renewal_ = has_stale_keys_ = true;
  queue_.drop_backlog(Drop::kTxFlushed);
  queue_.fault("its guest has gone");
  services_.timer.schedule(maintain(now));
}

void UdChannel::attach(const Gid& mgid, Lid mlid, const std::function<void(int)>& done) {
  groups_[mgid] = mlid;
  const auto work = [&qp = *qp_, mgid, mlid] { return qp.attach(mgid, mlid); };
  run_job(services_.adapter, work, done);
}

void UdChannel::detach(const Gid& mgid) {
  const auto group = groups_.extract(mgid);
  if (!group) return;
  const auto work = [&qp = *qp_, mgid, mlid = group.mapped()] { return qp.detach(mgid, mlid); };
  run_job(services_.adapter, work, {});
}

void UdChannel::detach_all() {
  while (!groups_.empty()) detach(Gid{groups_.begin()->first});
}

void UdChannel::close(TimePoint now) {
  settings_.reset();
  queue_.drop_backlog(Drop::kTxFlushed);
  queue_.fault("closed");
  deadline_ = now + kDrainLimit;
  stop(false);
}

void UdChannel::note_receive_cq_is_empty() {
  if (state_ != State::kPollingReceives || is_busy()) return;
  deadline_ = kAtOnce;
  services_.timer.schedule(kAtOnce);
}

TimePoint UdChannel::maintain(TimePoint now) {
  const TimePoint next_watch =
      watch(queue_, kWatchdogLimit, "the adapter stopped completing sends", now);
  if (queue_.state() != SendQueue::State::kFaulted) return next_watch;
  return is_busy() ? kNever : recover(now);
}

// Takes one step. The timer fires when a step's job is done.
TimePoint UdChannel::recover(TimePoint now) {
  const bool is_flushed = queue_.outstanding() == 0;
  switch (state_) {
    case State::kRunning:
      if (!awaits_renewal_) {
        log::warning("resetting the UD send queue: {}", queue_.fault_cause());
        services_.counters.add(Count::kTxQueueResets);
      }
      deadline_ = now + kDrainLimit;
      stop(true);
      break;
    case State::kFlushingInSqe:
      if (!is_flushed && now < deadline_) return deadline_;
      is_flushed && !has_stale_keys_ ? resume() : stop(false);
      break;
    case State::kFlushingInError:
      if (!is_flushed && now < deadline_) return deadline_;
      state_ = State::kPollingReceives;
      // A channel that is closing needs no receive buffers again.
      deadline_ = settings_ ? now + kDrainLimit : now;
      return deadline_;
    case State::kPollingReceives:
    case State::kBackingOff:
      if (now < deadline_) return deadline_;
      deadline_ = now + kDrainLimit;
      restart();
      break;
    case State::kClosed: break;
  }
  return kNever;
}

void UdChannel::stop(bool may_stay_in_sqe) {
  constexpr int kInSqe = -1;
  const auto work = [this, may_stay_in_sqe] {
    if (may_stay_in_sqe && qp_->state() == IBV_QPS_SQE) return int{kInSqe};
    return move_queue_pair(*qp_, IBV_QPS_ERR);
  };
  run(work, [this](int result) {
    state_ = result == kInSqe ? State::kFlushingInSqe : State::kFlushingInError;
  });
}

void UdChannel::resume() {
  const auto work = [this] {
    return qp_->state() == IBV_QPS_SQE ? move_queue_pair(*qp_, IBV_QPS_RTS) : EINVAL;
  };
  run(work, [this](int error) {
    // The keys may have changed, or the channel closed, while the job ran.
    if (error != 0 || has_stale_keys_ || !settings_) return stop(false);
    queue_.reset();
    if (own_receives_ != nullptr) own_receives_->resume();
    state_ = State::kRunning;
    queue_.pump();
  });
}

void UdChannel::restart() {
  has_stale_keys_ = false;
  if (own_receives_ != nullptr) own_receives_->pause();
  struct Outcome {
    bool was_reset = false;
    std::unique_ptr<QueuePair> replacement;
  };
  const auto outcome = std::make_shared<Outcome>();
  const bool renews = awaits_renewal_;
  const auto work = [this, settings = settings_, outcome, renews] {
    int error = move_queue_pair(*qp_, IBV_QPS_RESET);
    outcome->was_reset = error == 0;
    if (!settings) return error;
    const auto make_replacement = [&] {
      outcome->replacement = make_started(services_.adapter, config_, *settings);
      return outcome->replacement != nullptr;
    };
    if (renews && make_replacement()) return 0;
    if (error == 0) error = start_queue_pair(*qp_, *settings);
    // A controlled Q_Key is refused to any queue pair.
    if (error == 0 || error == EPERM) return error;
    return make_replacement() ? 0 : error;
  };
  run(work, [this, outcome, renews](int error) {
    start_error_ = error;
    if (outcome->was_reset || outcome->replacement) queue_.reset();
    if (outcome->replacement && !renews)
      log::warning("the adapter would not start the UD queue pair again, so it has a new QPN");
    if (error == 0 && (renews || outcome->replacement)) {
      replaced_qpn_ = replaced_qpn_.value_or(qpn_);
      awaits_renewal_ &= !renews;
    }
    if (outcome->replacement) replace(std::move(outcome->replacement));
    if (error == 0 && settings_ && !has_stale_keys_) {
      if (own_receives_ != nullptr) own_receives_->start_on(*qp_);
      state_ = State::kRunning;
      return queue_.pump();
    }
    queue_.fault("the queue pair would not start");
    if (error == 0 && settings_) return stop(false);
    state_ = settings_ ? State::kBackingOff : State::kClosed;
  });
}

void UdChannel::replace(std::unique_ptr<QueuePair> fresh) {
  detach_all();
  auto old = std::exchange(qp_, std::move(fresh));
  qpn_ = qp_->number();
  queue_.move_to(*qp_);
  const auto destroy = [doomed = std::make_shared<std::unique_ptr<QueuePair>>(std::move(old))] {
    doomed->reset();
    return 0;
  };
  run_job(services_.adapter, destroy, {});
}

}  // namespace ipoib
