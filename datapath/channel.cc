#include "datapath/channel.h"

#include "datapath/base/error.h"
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

void run_counted(const ChannelServices& services, unsigned& errands,
                 const std::function<int()>& work, const std::function<void(int)>& done) {
  ++errands;
  run_errand(services.adapter, work, [&timer = services.timer, &errands, done](int result) {
    --errands;
    timer.schedule(kAtOnce);
    if (done) done(result);
  });
}

}  // namespace

UdChannel::UdChannel(const ChannelServices& services, const QueuePairConfig& config,
                     ReceiveQueue& receives)
    : UdChannel(services, config, receives, services.adapter.create_queue_pair(config), {}) {}

UdChannel::UdChannel(const ChannelServices& services, const QueuePairConfig& config,
                     ReceiveQueue& receives, std::unique_ptr<QueuePair> qp,
                     const std::optional<DatagramSettings>& settings)
    : services_(services),
      qp_(std::move(qp)),
      qpn_(qp_->number()),
      queue_(services.reaper.add(*qp_, IBV_QPT_UD, config.send_depth)),
      own_receives_(config.srq == nullptr ? &receives : nullptr),
      settings_(settings) {
  if (settings_ && own_receives_ != nullptr) own_receives_->start_on(*qp_);
}

UdChannel::~UdChannel() {
  qp_.reset();
  discard(queue_, services_.reaper);
}

void UdChannel::run(const std::function<int()>& work, const std::function<void(int)>& done) {
  run_counted(services_, errands_, work, done);
}

void UdChannel::configure(const DatagramSettings& settings, TimePoint now) {
  const auto previous = std::exchange(settings_, settings);
  if (previous == settings) return;
  const auto start_over = [this] {
    needs_full_restart_ = true;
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

void UdChannel::close(TimePoint now) {
  settings_.reset();
  queue_.drop_backlog(Drop::kTxFlushed);
  queue_.fault("closed");
  run([this] { return move_queue_pair(*qp_, IBV_QPS_ERR); }, {});
  is_receiving_ = may_have_receives_ = false;
  drain_deadline_ = now + kDrainLimit;
  retry_at_ = kAtOnce;
  has_tried_restart_ = false;
}

TimePoint UdChannel::maintain(TimePoint now) {
  const TimePoint next_watch = watch(queue_, kWatchdogLimit, now, services_.counters);
  if (queue_.state() != SendQueue::State::kFaulted) return next_watch;
  if (errands_ > 0) return kNever;

  if (!drain_deadline_) {
    log::warning("resetting the UD send queue: {}", queue_.fault_cause());
    services_.counters.add(Count::kTxQueueResets);
    drain_deadline_ = now + kDrainLimit;
    // In SQE the sends flush by themselves and receiving goes on.
    stop_queue_pair(true);
  }
  if (errands_ > 0) return kNever;
  if (queue_.outstanding() > 0 && now < *drain_deadline_) return *drain_deadline_;
  if (is_receiving_ && (needs_full_restart_ || queue_.outstanding() > 0)) stop_queue_pair(false);
  if (errands_ > 0) return kNever;
  if (may_have_receives_) {
    receives_deadline_ = std::min(receives_deadline_, now + kDrainLimit);
    if (now < receives_deadline_) return receives_deadline_;
  }
  if (std::exchange(has_tried_restart_, false)) retry_at_ = settings_ ? now + kDrainLimit : kNever;
  if (now < retry_at_) return retry_at_;
  // Its outcome rings the timer.
  restart();
  return kNever;
}

void UdChannel::stop_queue_pair(bool may_stay_in_sqe) {
  constexpr int kInSqe = -1;
  may_have_receives_ = true;
  receives_deadline_ = kNever;
  run(
      [this, may_stay_in_sqe] {
        return may_stay_in_sqe && qp_->state() == IBV_QPS_SQE ? kInSqe
                                                              : move_queue_pair(*qp_, IBV_QPS_ERR);
      },
      [this](int result) { is_receiving_ = result == kInSqe; });
}

void UdChannel::restart() {
  const bool may_resume =
      settings_ && !std::exchange(needs_full_restart_, false) && queue_.outstanding() == 0;
  if (own_receives_ != nullptr) own_receives_->pause();
  const auto outcome = std::make_shared<Restart>(Restart::kResumed);
  const auto work = [this, may_resume, settings = settings_, outcome] {
    if (may_resume && qp_->state() == IBV_QPS_SQE && move_queue_pair(*qp_, IBV_QPS_RTS) == 0) {
      return 0;
    }
    *outcome = Restart::kStuck;
    if (const int error = move_queue_pair(*qp_, IBV_QPS_RESET)) return error;
    const int error = settings ? start_queue_pair(*qp_, *settings) : 0;
    *outcome = settings && error == 0 ? Restart::kStartedAnew : Restart::kLeftInReset;
    return error;
  };
  run(work, [this, outcome](int error) {
    start_error_ = error;
    finish_restart(*outcome);
  });
}

void UdChannel::finish_restart(Restart outcome) {
  if (outcome != Restart::kStuck) queue_.reset();
  is_receiving_ = outcome <= Restart::kStartedAnew;
  // The settings may have changed while the errand ran.
  if (outcome > Restart::kStartedAnew || needs_full_restart_ || !settings_) {
    has_tried_restart_ = outcome > Restart::kStartedAnew;
    needs_full_restart_ = true;
    return queue_.fault("the queue pair would not start");
  }
  if (own_receives_ != nullptr && outcome == Restart::kResumed) own_receives_->resume();
  if (own_receives_ != nullptr && outcome == Restart::kStartedAnew) own_receives_->start_on(*qp_);
  drain_deadline_.reset();
  queue_.pump();
}

RcChannel::RcChannel(const ChannelServices& services, const QueuePairConfig& config, uint32_t tag,
                     Qpn endpoint, const PeerId& peer)
    : services_(services), config_(config), tag_(tag), endpoint_(endpoint), peer_(peer) {}

RcChannel::~RcChannel() {
  hardware_.reset();
  if (queue_ != nullptr) discard(*queue_, services_.reaper);
}

void RcChannel::run(const std::function<int()>& work, const std::function<void(int)>& done) {
  run_counted(services_, errands_, work, done);
}

void RcChannel::create(const std::function<void()>& done) {
  const auto made = std::make_shared<Hardware>();
  const auto work = [this, made] {
    QueuePairConfig config = config_;
    config.send_depth = std::max(config.send_depth, 1U);
    try {
      if (config.srq == nullptr) {
        made->receives = std::make_unique<ReceiveQueue>(services_.adapter, config.receive_depth,
                                                        kIpoibHeaderSize + kConnectedMtu, tag_,
                                                        services_.counters);
      }
      made->qp = services_.adapter.create_queue_pair(config);
    } catch (const Error& error) {
      made->problem = error.what();
    }
    return 0;
  };
  run(work, [this, made, done](int /*error*/) {
    if (made->qp) {
      hardware_ = made;
      qpn_ = made->qp->number();
      if (is_sender()) queue_ = &services_.reaper.add(*made->qp, IBV_QPT_RC, config_.send_depth);
    } else {
      log::warning("no connection with {}: {}", to_string(peer_), made->problem);
      fail(made->problem.c_str());
    }
    done();
  });
}

void RcChannel::connect(const ConnectedSettings& settings, const std::function<void()>& done) {
  // An adapter may take four times the nominal timeout (IBA 9.7.6.1.3).
  watchdog_limit_ =
      kWatchdogLimit + 4 * (settings.retries + 1) * decode_timeout(settings.ack_timeout);
  run([&qp = *hardware_->qp, settings] { return start_queue_pair(qp, settings); },
      [this, done](int error) {
        if (error != 0) {
          fail(("the queue pair would not start: " + describe_errno(error)).c_str());
        } else if (own_receives() != nullptr && !own_receives()->start_on(*hardware_->qp)) {
          fail("the queue pair would take no receives");
        }
        done();
      });
}

void RcChannel::fail(const char* cause) {
  if (failure() == nullptr) failure_ = cause;
  if (queue_ != nullptr) queue_->fault(failure_.c_str());
  if (own_receives() != nullptr) own_receives()->pause();
}

const char* RcChannel::failure() const {
  if (queue_ != nullptr && queue_->state() == SendQueue::State::kFaulted) {
    return queue_->fault_cause();
  }
  return failure_.empty() ? nullptr : failure_.c_str();
}

void RcChannel::close(TimePoint now) {
  fail("closed");
  if (queue_ != nullptr) queue_->drop_backlog(Drop::kTxConnectionLost);
  drain_deadline_ = now + kDrainLimit;
  saw_last_wqe_ |= !hardware_;
  if (saw_last_wqe_) return;
  // One that never left RESET has nothing to drain, and the event comes only with an SRQ.
  constexpr int kNeverStarted = -1;
  run(
      [&qp = *hardware_->qp] {
        return qp.state() == IBV_QPS_RESET ? kNeverStarted : move_queue_pair(qp, IBV_QPS_ERR);
      },
      [this](int result) { saw_last_wqe_ |= result == kNeverStarted || config_.srq == nullptr; });
}

bool RcChannel::is_drained(TimePoint now) const {
  // Some adapters never raise the last-WQE event.
  return drain_deadline_ && !is_busy() &&
         (now >= *drain_deadline_ ||
          (saw_last_wqe_ && (queue_ == nullptr || queue_->outstanding() == 0)));
}

void RcChannel::destroy_queue_pair() {
  const auto work = [doomed = std::exchange(hardware_, nullptr)] {
    doomed->qp.reset();
    doomed->receives.reset();
    return 0;
  };
  run(work, {});
}

TimePoint RcChannel::maintain(TimePoint now) {
  if (is_busy()) return kNever;
  if (drain_deadline_) return *drain_deadline_;
  return queue_ != nullptr ? watch(*queue_, watchdog_limit_, now, services_.counters) : kNever;
}

}  // namespace ipoib
