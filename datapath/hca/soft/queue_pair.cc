#include "datapath/hca/soft/queue_pair.h"

#include <cerrno>

#include "datapath/hca/transitions.h"

namespace ipoib::soft {
namespace {

// In bytes. A message is not kept waiting for a rounding error.
constexpr double kTolerance = 1e-6;

struct Transition {
  ibv_qp_type type;
  ibv_qp_state from;
  ibv_qp_state to;
  unsigned required;
  unsigned optional;
};

// IBA 11.2.4.2, less alternate paths and SQD. Any state can also go to RESET, and any but RESET
// to ERR.
constexpr std::array<Transition, 9> kTransitions = {{
    {IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_QKEY},
    {IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
     0},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
     IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER},
}};

bool is_allowed(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, unsigned mask) {
  if (to == IBV_QPS_RESET) return mask == 0;
  if (to == IBV_QPS_ERR) return mask == 0 && from != IBV_QPS_RESET;
  return std::ranges::any_of(kTransitions, [&](const Transition& step) {
    return step.type == type && step.from == from && step.to == to &&
           (mask & ~step.optional) == step.required;
  });
}

bool has_valid_values(const ibv_qp_attr& attributes, unsigned mask, const Device& device) {
  const auto holds = [mask](unsigned field, bool valid) { return (mask & field) == 0 || valid; };
  return holds(IBV_QP_PORT, attributes.port_num == 1) &&
         holds(IBV_QP_PKEY_INDEX, attributes.pkey_index < device.pkeys.size()) &&
         holds(IBV_QP_PATH_MTU, attributes.path_mtu >= 1 &&
                                    attributes.path_mtu <= device.medium.subnet().port_mtu()) &&
         holds(IBV_QP_AV, is_unicast(Lid{attributes.ah_attr.dlid}) &&
                              device.accepts(from_verbs(attributes.ah_attr))) &&
         holds(IBV_QP_TIMEOUT, attributes.timeout < 32) &&
         holds(IBV_QP_MIN_RNR_TIMER, attributes.min_rnr_timer < 32) &&
         holds(IBV_QP_RETRY_CNT, attributes.retry_cnt < 8) &&
         holds(IBV_QP_RNR_RETRY, attributes.rnr_retry < 8);
}

}  // namespace

SoftQueuePair::SoftQueuePair(Device& device, const QueuePairConfig& config)
    : device_(device),
      sends_(config.send_depth),
      type_(config.type),
      qpn_(device.free_qpn()),
      send_depth_(config.send_depth),
      send_cq_(dynamic_cast<SoftCompletionQueue&>(*config.send_cq)),
      receive_cq_(dynamic_cast<SoftCompletionQueue&>(*config.receive_cq)),
      own_ring_(config.srq != nullptr
                    ? nullptr
                    : std::make_unique<SoftReceiveRing>(device, config.receive_depth,
                                                        ReceiveOrder::kOldestFirst)),
      receive_ring_(own_ring_ ? *own_ring_ : dynamic_cast<SoftReceiveRing&>(*config.srq)) {
  device_.queue_pairs[qpn_] = this;
}

SoftQueuePair::~SoftQueuePair() {
  send_cq_.disown(*this);
  device_.queue_pairs.erase(qpn_);
  std::erase(device_.busy, this);
  std::erase_if(device_.attachments, [this](const auto& entry) { return entry.second == this; });
}

int SoftQueuePair::modify(const ibv_qp_attr& attributes, unsigned mask) {
  const ibv_qp_state next = (mask & IBV_QP_STATE) != 0 ? attributes.qp_state : state_;
  mask &= ~unsigned{IBV_QP_STATE};
  if (!is_allowed(type_, state_, next, mask) || !has_valid_values(attributes, mask, device_)) {
    return EINVAL;
  }
  if ((mask & IBV_QP_PKEY_INDEX) != 0) pkey_index_ = attributes.pkey_index;
  apply(attributes, mask);
  if (next == IBV_QPS_ERR) enter_error();
  if (next == IBV_QPS_RESET) reset();
  state_ = next;
  publish_ring();
  return 0;
}

inline int SoftQueuePair::check_send(const ibv_send_wr& request) const {
  if (state_ < IBV_QPS_RTS || request.opcode != IBV_WR_SEND || request.num_sge < 0 ||
      request.num_sge > kSendSges || (request.send_flags & ~unsigned{IBV_SEND_SIGNALED}) != 0 ||
      (type_ == IBV_QPT_UD && request.wr.ud.ah == nullptr)) {
    return EINVAL;
  }
  const bool has_room = completed_ + sends_.size() - released_ < send_depth_;
  return has_room && !device_.faults.strikes(Fault::kPostFailure) ? 0 : ENOMEM;
}

int SoftQueuePair::post_send(ibv_send_wr* first, ibv_send_wr** refused) {
  int error = 0;
  for (ibv_send_wr* request = first; request != nullptr; request = request->next) {
    error = check_send(*request);
    if (error != 0) {
      *refused = request;
      break;
    }
    Send& send = sends_.push();
    send.wr_id = request->wr_id;
    send.entry_count = static_cast<uint8_t>(request->num_sge);
    for (int index = 0; index < kSendSges; ++index) {
      send.entries[index] = index < request->num_sge ? request->sg_list[index] : ibv_sge{};
    }
    send.signalled = (request->send_flags & IBV_SEND_SIGNALED) != 0;
    send.is_doomed = device_.faults.strikes(Fault::kSendError);
    if (type_ == IBV_QPT_UD) {
      send.address_handle = request->wr.ud.ah->handle;
      send.remote_qpn = Qpn{request->wr.ud.remote_qpn};
      send.remote_qkey = request->wr.ud.remote_qkey;
    }
  }
  if (state_ != IBV_QPS_RTS) flush_sends();
  if (transmit() || !sends_.empty()) become_busy();
  device_.medium.flush();
  return error;
}

int SoftQueuePair::post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) {
  if (!own_ring_ || state_ == IBV_QPS_RESET) {
    *refused = first;
    return EINVAL;
  }
  const int error = own_ring_->post_receive(first, refused);
  if (state_ == IBV_QPS_ERR) flush_receives();
  return error;
}

int SoftQueuePair::attach(const Gid& mgid, Lid mlid) {
  if (type_ != IBV_QPT_UD || !mgid.is_multicast() || !is_multicast(mlid)) return EINVAL;
  if (device_.faults.strikes(Fault::kAttachFailure)) return ENOMEM;
  detach(mgid, mlid);
  // With any other MLID, the queue pair hears nothing.
  if (mlid == mlid_of(mgid)) device_.attachments.emplace(mgid, this);
  return 0;
}

int SoftQueuePair::detach(const Gid& mgid, Lid /*mlid*/) {
  const auto [first, last] = device_.attachments.equal_range(mgid);
  const auto found =
      std::find_if(first, last, [this](auto& entry) { return entry.second == this; });
  if (found == last) return EINVAL;
  device_.attachments.erase(found);
  return 0;
}

void SoftQueuePair::deliver(const FrameHeader& header, std::span<const Bytes> messages) {
  const Pkey own = device_.pkeys[pkey_index_];
  if (may_communicate(header.pkey, own)) return receive(header, messages);
  // A key is zero only by an injected fault.
  if (own != Pkey{} && header.pkey != Pkey{}) discard(Discard::kWrongKey, messages);
}

size_t SoftQueuePair::send_at_rate(const FrameHeader& header, std::span<const Message> messages) {
  const auto size_at = [&](size_t index) { return static_cast<double>(messages[index].size()); };
  size_t count = 0;
  for (double left = allowance_ + kTolerance; count < messages.size() && size_at(count) <= left;) {
    left -= size_at(count++);
  }
  const size_t gone =
      count != 0 ? device_.fabric_switch.forward(header, messages.first(count), device_.now) : 0;
  for (size_t index = 0; index < gone; ++index) allowance_ -= size_at(index);
  if (gone != 0) last_sent_at_ = device_.now;
  held_ = gone < count ? size_at(gone) : 0;
  shortfall_ =
      gone == count && gone < messages.size() ? size_at(gone) - allowance_ - kTolerance / 2 : 0;
  return gone;
}

TimePoint SoftQueuePair::wants_wire_until() const {
  if (waits_for_wire()) return kNever;
  // A receiver that is off its CPU for a moment would not have held up an adapter.
  return has_unsent() ? last_sent_at_ + Wire::kSlack : TimePoint::min();
}

double SoftQueuePair::use_wire(double bytes) {
  allowance_ += bytes;
  shortfall_ = held_ = 0;
  transmit();
  if (waits_for_wire()) return 0;
  const double unused = allowance_ - held_;
  allowance_ = held_;
  return std::clamp(unused, 0.0, bytes);
}

bool SoftQueuePair::run() {
  is_busy_ = transmit() || !sends_.empty();
  return is_busy_;
}

void SoftQueuePair::join_busy_list() {
  is_busy_ = true;
  // Datagrams go first, or a connection would take all the room that they are waiting for.
  device_.busy.insert(type_ == IBV_QPT_UD ? device_.busy.begin() : device_.busy.end(), this);
}

FrameHeader SoftQueuePair::header_to(Opcode opcode, const AddressVector& path,
                                     Qpn destination) const {
  return {.opcode = opcode,
          .service_level = path.service_level,
          .pkey = device_.pkeys[pkey_index_],
          .source_lid = Lid{path.path_bits},
          .destination_lid = path.lid,
          .source_qpn = qpn_,
          .destination_qpn = destination,
          .has_grh = static_cast<uint8_t>(path.global),
          .hop_limit = path.hop_limit,
          .traffic_class = path.traffic_class,
          .flow_label = path.flow_label,
          .destination_gid = path.gid};
}

void SoftQueuePair::signal_oldest_send() {
  ibv_wc completion{};
  completion.opcode = IBV_WC_SEND;
  completion.qp_num = raw(qpn_);
  send_cq_.add(completion, sends_.front().wr_id, 0, {this, completed_});
}

void SoftQueuePair::fail_send(ibv_wc_status status) {
  send_cq_.add_failure(sends_.front().wr_id, status, qpn_, {this, ++completed_});
  sends_.pop();
}

void SoftQueuePair::fail_oldest_send(ibv_wc_status status) {
  fail_send(status);
  if (type_ == IBV_QPT_RC) return enter_error();
  state_ = IBV_QPS_SQE;
  flush_sends();
}

ibv_wc& SoftQueuePair::receive_completion() {
  ibv_wc& completion = device_.incoming = {};
  completion.opcode = IBV_WC_RECV;
  completion.qp_num = raw(qpn_);
  return completion;
}

void SoftQueuePair::fail_receive(uint64_t wr_id, ibv_wc_status status) {
  receive_cq_.add_failure(wr_id, status, qpn_, {});
  enter_error();
}

void SoftQueuePair::flush_sends() {
  while (!sends_.empty()) fail_send(IBV_WC_WR_FLUSH_ERR);
  forget_progress();
  forget_wire();
}

void SoftQueuePair::flush_receives() {
  while (const auto* request = own_ring_->take()) {
    receive_cq_.add_failure(request->wr_id, IBV_WC_WR_FLUSH_ERR, qpn_, {});
  }
}

void SoftQueuePair::enter_error() {
  if (std::exchange(state_, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  publish_ring();
  flush_sends();
  if (own_ring_) {
    flush_receives();
  } else {
    // The event promises that every receive's completion is in the CQ.
    receive_cq_.reveal(kNever);
    device_.raise(IBV_EVENT_QP_LAST_WQE_REACHED, qpn_);
  }
}

void SoftQueuePair::reset() {
  receive_cq_.discard_entries_of(qpn_);
  sends_.clear();
  released_ = completed_;
  forget_progress();
  forget_wire();
  while (own_ring_ && own_ring_->take() != nullptr) {
  }
}

}  // namespace ipoib::soft
