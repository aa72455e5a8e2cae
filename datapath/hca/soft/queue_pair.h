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

  // A frame for this queue pair, from any sender.
  void deliver(const FrameHeader& header, Bytes payload);
  bool ran_dry_this_turn() const { return receive_ring_.ran_dry_this_turn(); }

  // Sends what it can. True while it has more to do; it then stays on the device's busy list.
  bool run();
  virtual TimePoint deadline() const = 0;

  void release_sends(uint64_t count) { released_ = std::max(released_, count); }

 protected:
  struct Send {
    uint64_t wr_id;
    std::array<ibv_sge, kSendSges> entries;
    uint8_t entry_count;
    bool signalled;
    bool is_doomed;
    // UD only.
    uint32_t address_handle;
    Qpn remote_qpn;
    uint32_t remote_qkey;
  };

  struct Payload {
    std::array<Bytes, kSendSges> parts;
    size_t size = 0;
  };

  SoftQueuePair(Device& device, const QueuePairConfig& config);

  virtual void apply(const ibv_qp_attr& attributes, unsigned mask) = 0;
  virtual void receive(const FrameHeader& header, Bytes payload) = 0;
  // True if there is work left besides uncompleted sends.
  virtual bool transmit() = 0;
  // The sends were flushed or discarded.
  virtual void forget_progress() {}

  // False if an entry is outside registered memory, or a fault has doomed the send.
  bool gather(const Send& send, Payload& payload) const;
  FrameHeader header_to(Opcode opcode, const AddressVector& path, Qpn destination) const;
  void become_busy();

  void complete_oldest_send();
  // Then flushes the later sends, in SQE for UD and ERR for RC.
  void fail_oldest_send(ibv_wc_status status);

  enum class Placement { kPlaced, kNoReceive, kFailed };
  // Copies the two parts into the next receive buffer. `completion` has the transport's fields.
  Placement place(Bytes grh_slot, Bytes payload, ibv_wc completion);

  Device& device_;
  // Posted and not yet completed, oldest first.
  Ring<Send> sends_;
  ibv_qp_state state_ = IBV_QPS_RESET;

 private:
  int check_send(const ibv_send_wr& request) const;
  void fail_send(ibv_wc_status status);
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
};

std::unique_ptr<SoftQueuePair> make_datagram_queue_pair(Device& device,
                                                        const QueuePairConfig& config);
std::unique_ptr<SoftQueuePair> make_connected_queue_pair(Device& device,
                                                         const QueuePairConfig& config);

}  // namespace ipoib::soft
