#include "datapath/rc_channel.h"

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib {
namespace {

// How long after we were last behind the RNR timer is long again.
constexpr Duration kBusyPeriod = 1s;

}  // namespace

RcChannel::RcChannel(const ChannelServices& services, const QueuePairConfig& config, uint32_t tag,
                     uint32_t id, Qpn endpoint, const PeerId& peer)
    : Channel(services), config_(config), tag_(tag), id_(id), endpoint_(endpoint), peer_(peer) {}

RcChannel::~RcChannel() {
  hardware_.reset();
  if (queue_ != nullptr) discard(*queue_);
}

void RcChannel::create(const std::function<void()>& done) {
  const auto made = std::make_shared<Hardware>();
  const auto work = [this, made] {
    QueuePairConfig config = config_;
    config.send_depth = std::max(config.send_depth, 1U);
    try {
      if (config.srq == nullptr) {
        made->receives =
            std::make_unique<ReceiveQueue>(services_.adapter, config.receive_depth,
                                           kConnectedBufferSize, tag_, services_.counters);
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
      if (is_sender())
        queue_ = &services_.reaper.add(*made->qp, IBV_QPT_RC, config_.send_depth, kOwnCqEntries);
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
  rnr_timer_ = settings.rnr_timer;
  run([&qp = *hardware_->qp, settings] { return start_queue_pair(qp, settings); },
      [this, done, busy_rnr_timer = settings.busy_rnr_timer](int error) {
        // Not sooner, or note_behind() could leave the channel busy when `done` is called.
        busy_rnr_timer_ = busy_rnr_timer;
        if (error != 0) {
          fail(("the queue pair would not start: " + describe_errno(error)).c_str());
        } else if (own_receives() != nullptr && !own_receives()->start_on(*hardware_->qp)) {
          fail("the queue pair would take no receives");
        }
        done();
      });
}

void RcChannel::note_behind(TimePoint now) {
  if (busy_rnr_timer_ == 0 || failure() != nullptr) return;
  if (std::exchange(behind_until_, now + kBusyPeriod) == kNever) set_rnr_timer(busy_rnr_timer_);
}

// If the adapter refuses, the connection goes on with the timer that it has.
void RcChannel::set_rnr_timer(uint8_t timer) {
  run([&qp = *hardware_->qp, timer] { return change_rnr_timer(qp, timer); }, {});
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
  if (now >= behind_until_) {
    behind_until_ = kNever;
    set_rnr_timer(rnr_timer_);
  }
  if (queue_ == nullptr) return behind_until_;
  return std::min(behind_until_, watch(*queue_, watchdog_limit_,
                                       "no send completes; the peer's daemon may be stopped", now));
}

}  // namespace ipoib
