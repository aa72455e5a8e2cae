// The soft adapter's reliable connection transport (IBA 9.7): go-back-N with acknowledgements,
// timeouts and RNR. A message travels whole, and uses a PSN for each packet that it would be on a
// wire.
//
// An adapter answers while its process is not running, and a seat cannot. So the requester takes a
// stalled peer's silence for RNR NAKs: it spends no transport retry, and once the peer's ring would
// be full, its RNR retries run out at the peer's RNR timer.
#include "datapath/hca/soft/queue_pair.h"
#include "datapath/hca/transitions.h"

namespace ipoib::soft {
namespace {

constexpr uint8_t kRetryForEver = 7;
// The most that may be unacknowledged. It is less than a lane in shared memory holds, so that
// datagrams and acknowledgements still pass to a peer that a connection keeps busy.
constexpr size_t kWindow = 3 * kLargestFrame;
// A responder that is running gets this long to answer for itself.
constexpr Duration kStallCheck = 20ms;

uint32_t psn_distance(uint32_t from, uint32_t to) { return (to - from) & kPsnMask; }

// IBA 9.7.5.2.8: 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12 ms and so on. Code 0 is the longest.
Duration decode_rnr_timer(unsigned code) {
  code = (code & 31U) == 0 ? 32 : code & 31U;
  return (code % 2 == 1 && code > 1 ? 15us : 10us) * (1U << (code / 2));
}

class ConnectedQueuePair final : public SoftQueuePair {
 public:
  ConnectedQueuePair(Device& device, const QueuePairConfig& config)
      : SoftQueuePair(device, config) {}

  ~ConnectedQueuePair() override { publish({}); }

  TimePoint deadline() const override { return std::min({timeout_at_, resume_at_, check_at_}); }

 private:
  void apply(const ibv_qp_attr& attributes, unsigned mask) override {
    if ((mask & IBV_QP_MIN_RNR_TIMER) != 0) settings_.rnr_timer = attributes.min_rnr_timer;
    if ((mask & IBV_QP_AV) != 0) {
      settings_.path = from_verbs(attributes.ah_attr);
      settings_.mtu = static_cast<uint8_t>(attributes.path_mtu);
      settings_.remote_qpn = Qpn{attributes.dest_qp_num};
      expected_psn_ = attributes.rq_psn & kPsnMask;
      has_refused_ = false;
    }
    if ((mask & IBV_QP_SQ_PSN) != 0) {
      oldest_psn_ = next_psn_ = attributes.sq_psn & kPsnMask;
      settings_.ack_timeout = attributes.timeout;
      settings_.retries = attributes.retry_cnt;
      settings_.rnr_retries = attributes.rnr_retry;
      retries_used_ = rnr_retries_used_ = 0;
    }
  }

  void forget_progress() override {
    sent_ = window_used_ = 0;
    resume_at_ = kNever;
    stop_timers();
  }

  void publish_ring() override {
    publish(is_receiving() ? RingTerms{ring_depth(), settings_.rnr_timer} : RingTerms{});
  }

  void publish(RingTerms terms) {
    if (std::exchange(published_, terms) != terms) {
      device_.medium.publish_ring(ring_index(number()), terms);
    }
  }

  void start_timers() {
    awaited_since_ = device_.now;
    peer_position_ = checked_position_ =
        device_.fabric_switch.position_of(header_for(Opcode::kSend, 0));
    if (settings_.ack_timeout != 0)
      timeout_at_ = device_.now + decode_timeout(settings_.ack_timeout);
    if (settings_.rnr_retries != kRetryForEver) check_at_ = device_.now + kStallCheck;
  }

  void stop_timers() { awaited_since_ = timeout_at_ = check_at_ = ring_full_since_ = kNever; }

  std::optional<RingTerms> ring_of_stalled_peer(uint64_t position) {
    return device_.fabric_switch.ring_of_stalled(header_for(Opcode::kSend, 0), position);
  }

  void time_out() {
    if (!ring_of_stalled_peer(peer_position_)) return retry();
    timeout_at_ = device_.now + decode_timeout(settings_.ack_timeout);
    // An adapter would have completed these sends, and their owner would have filled the ring.
    ring_full_since_ = std::min(ring_full_since_, awaited_since_);
  }

  void check_rnr_budget() {
    const bool is_first_check = check_at_ == awaited_since_ + kStallCheck;
    check_at_ = device_.now + kStallCheck;
    const auto ring = ring_of_stalled_peer(checked_position_);
    if (!ring) {
      // It may have stopped since it took some other frame.
      checked_position_ = device_.fabric_switch.position_of(header_for(Opcode::kSend, 0));
      ring_full_since_ = kNever;
      return;
    }
    if (sends_.size() > ring->depth) {
      ring_full_since_ = std::min(ring_full_since_, is_first_check ? awaited_since_ : device_.now);
    }
    if (ring_full_since_ == kNever) return;
    const TimePoint end = ring_full_since_ + decode_rnr_timer(ring->rnr_timer) *
                                                 (settings_.rnr_retries - rnr_retries_used_);
    if (device_.now >= end) return fail_oldest_send(IBV_WC_RNR_RETRY_EXC_ERR);
    check_at_ = std::min(check_at_, end);
  }

  uint32_t packets_in(size_t size) const {
    const size_t mtu = decode_mtu(settings_.mtu);
    return static_cast<uint32_t>(size <= mtu ? 1 : (size + mtu - 1) / mtu);
  }

  static size_t size_of(const Send& send) {
    return size_t{send.entries[0].length} + send.entries[1].length;
  }

  FrameHeader header_for(Opcode opcode, uint32_t psn) const {
    FrameHeader header = header_to(opcode, settings_.path, settings_.remote_qpn);
    header.qkey_or_psn = psn;
    header.rnr_timer = settings_.rnr_timer;
    return header;
  }

  // An acknowledgement never waits for the wire.
  bool acknowledge(Opcode opcode) {
    return device_.fabric_switch.forward(header_for(opcode, expected_psn_), std::array{Message{}},
                                         device_.now) != 0;
  }

  bool has_unsent() const override { return sent_ < sends_.size() && resume_at_ == kNever; }

  bool transmit() override {
    if (owed_ && acknowledge(*owed_)) owed_.reset();
    if (device_.now >= resume_at_) resume_at_ = kNever;
    if (device_.now >= timeout_at_) time_out();
    if (device_.now >= check_at_) check_rnr_budget();
    if (!sends_.empty() && resume_at_ == kNever) {
      if (awaited_since_ == kNever) start_timers();
      while (sent_ < sends_.size() && send_batch()) {
      }
      // The peer cannot be late with what has not left.
      if (sent_ == 0 && waits_for_wire()) stop_timers();
    }
    return owed_.has_value();
  }

  // Sends the next, with those after it if each is one packet. False if one has to wait.
  bool send_batch() {
    const std::span<Message> batch = device_.outgoing;
    const bool is_readable = gather(sends_[sent_], batch[0]);
    if (!is_readable || batch[0].size() > kLargestMessage) {
      // Completions come in order, so the fault shows once all before it are acknowledged.
      if (sent_ == 0) fail_oldest_send(is_readable ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR);
      return false;
    }
    const auto is_short = [this](const Message& message) {
      return may_join_train(message.size()) && packets_in(message.size()) == 1;
    };
    const size_t most = is_short(batch[0]) ? std::min(sends_.size() - sent_, batch.size()) : 1;
    size_t count = 0;
    for (size_t used = window_used_; count < most; ++count) {
      if (count > 0 && !(gather(sends_[sent_ + count], batch[count]) && is_short(batch[count])))
        break;
      used += lane_share(batch[count].size());
      if (used > kWindow) break;
    }
    if (count == 0) return false;

    const size_t gone = send_out(header_for(Opcode::kSend, next_psn_), batch.first(count));
    for (const Message& message : batch.first(gone)) {
      window_used_ += lane_share(message.size());
      next_psn_ = (next_psn_ + packets_in(message.size())) & kPsnMask;
    }
    sent_ += gone;
    return gone == count;
  }

  void rewind() {
    sent_ = window_used_ = 0;
    next_psn_ = oldest_psn_;
    stop_timers();
    forget_wire();
  }

  void retry() {
    if (retries_used_++ >= settings_.retries) return fail_oldest_send(IBV_WC_RETRY_EXC_ERR);
    rewind();
  }

  void receive(const FrameHeader& header, std::span<const Bytes> messages) override {
    if (header.source_lid != settings_.path.lid || header.source_qpn != settings_.remote_qpn) {
      return discard(Discard::kNoQueuePair, messages);
    }
    const ibv_wc& completion = receive_completion();
    uint32_t psn = header.qkey_or_psn;
    take_each(messages, [&](Bytes message) {
      if (header.opcode == Opcode::kSend) {
        take_message(psn++ & kPsnMask, message, completion);
      } else if (header.opcode >= Opcode::kAck && header.opcode <= Opcode::kNakInvalid) {
        take_acknowledgement(header);
      } else {
        device_.discards.add(Discard::kMalformed);
      }
    });
  }

  void take_message(uint32_t psn, Bytes payload, const ibv_wc& completion) {
    become_busy();
    if (psn != expected_psn_) {
      const bool is_duplicate = psn_distance(expected_psn_, psn) > kPsnMask / 2;
      if (is_duplicate && !owed_) owed_ = Opcode::kAck;
      // One NAK is enough for all that was sent after a gap.
      if (!is_duplicate && !std::exchange(has_refused_, true)) owed_ = Opcode::kNakSequence;
      return;
    }
    const Placement placement = place({}, payload, completion);
    has_refused_ = placement != Placement::kPlaced;
    switch (placement) {
      case Placement::kPlaced:
        expected_psn_ = (expected_psn_ + packets_in(payload.size())) & kPsnMask;
        owed_ = Opcode::kAck;
        break;
      case Placement::kNoReceive: owed_ = Opcode::kNakNotReady; break;
      case Placement::kFailed: owed_ = Opcode::kNakInvalid; break;
    }
  }

  // Completes the sends before `psn`. They may include some that a rewind has yet to send again.
  void complete_before(uint32_t psn) {
    uint32_t acknowledged = psn_distance(oldest_psn_, psn);
    if (acknowledged > kPsnMask / 2) return;
    while (!sends_.empty() && packets_in(size_of(sends_.front())) <= acknowledged) {
      const size_t size = size_of(sends_.front());
      const uint32_t packets = packets_in(size);
      if (sent_ != 0) {
        --sent_;
        window_used_ -= lane_share(size);
      } else {
        forget_wire();
      }
      acknowledged -= packets;
      oldest_psn_ = (oldest_psn_ + packets) & kPsnMask;
      complete_oldest_send();
      if (sent_ == 0) next_psn_ = oldest_psn_;
      retries_used_ = rnr_retries_used_ = 0;
      stop_timers();
    }
  }

  void take_acknowledgement(const FrameHeader& header) {
    const uint32_t psn = header.qkey_or_psn & kPsnMask;
    complete_before(psn);
    if (header.opcode == Opcode::kAck || psn != oldest_psn_ || sent_ == 0) return;

    if (header.opcode == Opcode::kNakSequence) return retry();
    if (header.opcode == Opcode::kNakInvalid) return fail_oldest_send(IBV_WC_REM_INV_REQ_ERR);
    if (settings_.rnr_retries != kRetryForEver && rnr_retries_used_++ >= settings_.rnr_retries) {
      return fail_oldest_send(IBV_WC_RNR_RETRY_EXC_ERR);
    }
    rewind();
    resume_at_ = device_.now + decode_rnr_timer(header.rnr_timer);
  }

  ConnectedSettings settings_;

  // As requester. The first `sent_` sends are on their way.
  size_t sent_ = 0;
  size_t window_used_ = 0;
  uint32_t oldest_psn_ = 0;
  uint32_t next_psn_ = 0;
  unsigned retries_used_ = 0;
  unsigned rnr_retries_used_ = 0;
  TimePoint timeout_at_ = kNever;
  TimePoint resume_at_ = kNever;
  // While an answer is due: since when, and how far the peer had read then.
  TimePoint awaited_since_ = kNever;
  uint64_t peer_position_ = 0;
  // With a finite RNR budget: the next look at the peer, and what the last one found.
  TimePoint check_at_ = kNever;
  uint64_t checked_position_ = 0;
  TimePoint ring_full_since_ = kNever;

  // As responder. Acknowledgements are cumulative, so only the newest is owed.
  uint32_t expected_psn_ = 0;
  std::optional<Opcode> owed_;
  bool has_refused_ = false;
  RingTerms published_;
};

}  // namespace

std::unique_ptr<SoftQueuePair> make_connected_queue_pair(Device& device,
                                                         const QueuePairConfig& config) {
  return std::make_unique<ConnectedQueuePair>(device, config);
}

}  // namespace ipoib::soft
