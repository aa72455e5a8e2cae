// What the soft adapter's two transports share: the state machine of IBA 10.3.1, the send ring,
// and flushing.
#pragma once

#include "datapath/hca/soft/queues.h"

namespace ipoib::soft {

class SoftQueuePair : public QueuePair {
 public:
  ~SoftQueuePair() override;

  Qpn number() const override { return qpn_; }
  ibv_qp_state state() override { return state_; }
  int modify(const ibv_qp_attr& attributes, unsigned mask) override;
  int post_send(ibv_send_wr* first, ibv_send_wr** refused) override;
  int post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) override;
  int attach(const Gid& mgid, Lid mlid) override;
  int detach(const Gid& mgid, Lid mlid) override;

  // Messages for this queue pair, from any sender. Each is placed, refused or lost at once.
  void deliver(const FrameHeader& header, std::span<const Bytes> messages);
  // How many messages a congested fabric gives it now. With no buffer and no completion left to
  // poll, waiting would bring no buffer, so there is no limit.
  size_t credits() const {
    const size_t posted = receive_ring_.posted();
    return posted == 0 && receive_cq_.is_empty() ? SIZE_MAX : posted;
  }

  // Sends what it can. True while it has more to do; it then stays on the device's busy list.
  bool run();
  virtual TimePoint deadline() const = 0;

  // These are the arbiter's. The shortfall is how many more bytes the next message needs.
  double shortfall() const { return shortfall_; }
  bool waits_for_wire() const { return shortfall_ > 0; }
  // How long it counts as having something to send, if nothing changes.
  TimePoint wants_wire_until() const;
  // Sends what these bytes complete. Returns those that it has no use for.
  double use_wire(double bytes);
  void forget_wire() { allowance_ = shortfall_ = held_ = 0; }

  void release_sends(uint64_t count) { released_ = std::max(released_, count); }

 protected:
  struct Send {
    uint64_t wr_id;
    // Those past the count are empty.
    std::array<ibv_sge, kSendSges> entries;
    uint8_t entry_count;
    bool signalled;
    bool is_doomed;
    // UD only.
    uint32_t address_handle;
    Qpn remote_qpn;
    uint32_t remote_qkey;
  };

  SoftQueuePair(Device& device, const QueuePairConfig& config);

  virtual void apply(const ibv_qp_attr& attributes, unsigned mask) = 0;
  // As deliver().
  virtual void receive(const FrameHeader& header, std::span<const Bytes> messages) = 0;
  // True if there is work left besides uncompleted sends.
  virtual bool transmit() = 0;
  // Whether a send has yet to leave, and would if there were room.
  virtual bool has_unsent() const = 0;
  // The sends were flushed or discarded.
  virtual void forget_progress() {}
  // After each change of state or attributes.
  virtual void publish_ring() = 0;

  bool is_receiving() const {
    return state_ == IBV_QPS_RTS || state_ == IBV_QPS_RTR || state_ == IBV_QPS_SQE;
  }
  uint16_t ring_depth() const { return receive_ring_.depth(); }

  // False if an entry is outside registered memory, or an injected fault fails the send.
  bool gather(const Send& send, Message& message) const;
  FrameHeader header_to(Opcode opcode, const AddressVector& path, Qpn destination) const;
  // As Switch::forward(), but the rest may also wait for the wire.
  size_t send_out(const FrameHeader& header, std::span<const Message> messages) {
    if (device_.wire.is_limited()) [[unlikely]]
      return send_at_rate(header, messages);
    return device_.fabric_switch.forward(header, messages, device_.now);
  }
  void become_busy() {
    if (!is_busy_) join_busy_list();
  }

  void complete_oldest_send() {
    ++completed_;
    if (sends_.front().signalled) signal_oldest_send();
    sends_.pop();
  }
  // Then flushes the later sends, in SQE for UD and ERR for RC.
  void fail_oldest_send(ibv_wc_status status);

  // Calls take(message) for each, while the queue pair receives.
  template <typename Take>
  void take_each(std::span<const Bytes> messages, Take take);
  void discard(Discard cause, std::span<const Bytes> messages) {
    device_.discards.add(cause, messages.size());
  }
  // With the fields that are the same for UD and RC.
  ibv_wc& receive_completion();
  enum class Placement { kPlaced, kNoReceive, kFailed };
  // Copies the two parts into the next receive buffer.
  Placement place(Bytes grh_slot, Bytes payload, const ibv_wc& completion);

  Device& device_;
  // Posted and not yet completed, oldest first.
  Ring<Send> sends_;
  ibv_qp_state state_ = IBV_QPS_RESET;

 private:
  int check_send(const ibv_send_wr& request) const;
  size_t send_at_rate(const FrameHeader& header, std::span<const Message> messages);
  void join_busy_list();
  void signal_oldest_send();
  void fail_send(ibv_wc_status status);
  void fail_receive(uint64_t wr_id, ibv_wc_status status);
  void flush_sends();
  void flush_receives();
  void enter_error();
  void reset();

  ibv_qp_type type_;
  Qpn qpn_;
  uint32_t send_depth_;
  SoftCompletionQueue& send_cq_;
  SoftCompletionQueue& receive_cq_;
  std::unique_ptr<SoftReceiveRing> own_ring_;
  SoftReceiveRing& receive_ring_;
  uint16_t pkey_index_ = 0;
  uint64_t completed_ = 0;
  uint64_t released_ = 0;
  bool is_busy_ = false;

  // While there is a rate: the bytes that the wire has carried of messages that have yet to leave.
  double allowance_ = 0;
  double shortfall_ = 0;
  // The size of a message that has had its time on the wire, and waits for room.
  double held_ = 0;
  TimePoint last_sent_at_ = TimePoint::min();
};

inline bool SoftQueuePair::gather(const Send& send, Message& message) const {
  for (size_t index = 0; index < kSendSges; ++index) {
    message.parts[index] = {};
    if (index >= send.entry_count) continue;
    const uint8_t* start = device_.resolve(send.entries[index]);
    if (start == nullptr) return false;
    message.parts[index] = {start, send.entries[index].length};
  }
  return !send.is_doomed;
}

template <typename Take>
void SoftQueuePair::take_each(std::span<const Bytes> messages, Take take) {
  for (size_t index = 0; index < messages.size(); ++index) {
    // Any of them may have taken the queue pair to ERR.
    if (!is_receiving()) return discard(Discard::kNoQueuePair, messages.subspan(index));
    take(messages[index]);
  }
}

[[gnu::always_inline]] inline SoftQueuePair::Placement SoftQueuePair::place(
    Bytes grh_slot, Bytes payload, const ibv_wc& completion) {
  if (device_.faults.strikes(Fault::kNotReady)) return Placement::kNoReceive;
  const SoftReceiveRing::Request* request = receive_ring_.take();
  if (request == nullptr) {
    // On a connection, the sender is told and tries again.
    if (type_ == IBV_QPT_UD) device_.discards.add(Discard::kNoBuffer);
    return Placement::kNoReceive;
  }
  uint8_t* start = device_.resolve(request->buffer);
  const size_t size = grh_slot.size() + payload.size();
  if (start == nullptr || request->buffer.length < size) {
    fail_receive(request->wr_id, start != nullptr ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR);
    return Placement::kFailed;
  }
  const MutableBytes buffer(start, size);
  store_bytes(buffer, 0, grh_slot);
  store_bytes(buffer, grh_slot.size(), payload);
  receive_cq_.add(completion, request->wr_id, static_cast<uint32_t>(size), {});
  return Placement::kPlaced;
}

std::unique_ptr<SoftQueuePair> make_datagram_queue_pair(Device& device,
                                                        const QueuePairConfig& config);
std::unique_ptr<SoftQueuePair> make_connected_queue_pair(Device& device,
                                                         const QueuePairConfig& config);

}  // namespace ipoib::soft
