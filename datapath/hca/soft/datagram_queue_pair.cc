// The soft adapter's unreliable datagram transport (IBA 9.8.3).
#include "datapath/hca/soft/queue_pair.h"

namespace ipoib::soft {
namespace {

static_assert(decode_mtu(kPortMtu) == kLargestIbMtu,
              "a train must carry no datagram that is too long");

class DatagramQueuePair final : public SoftQueuePair {
 public:
  DatagramQueuePair(Device& device, const QueuePairConfig& config)
      : SoftQueuePair(device, config) {}

  TimePoint deadline() const override { return sends_.empty() ? kNever : blocked_until_; }

 private:
  void apply(const ibv_qp_attr& attributes, unsigned mask) override {
    if ((mask & IBV_QP_QKEY) != 0) qkey_ = attributes.qkey;
  }

  bool has_unsent() const override { return !sends_.empty(); }

  bool transmit() override {
    while (!sends_.empty() && send_batch()) {
    }
    return false;
  }

  // Sends the oldest, and those after it that can share its header. False if one has to wait.
  bool send_batch() {
    const Send& first = sends_.front();
    const AddressVector* path = device_.find_path(first.address_handle);
    const std::span<Message> batch = device_.outgoing;
    if (path == nullptr) return fail(IBV_WC_LOC_QP_OP_ERR);
    if (!gather(first, batch[0])) return fail(IBV_WC_LOC_PROT_ERR);
    if (batch[0].size() > decode_mtu(kPortMtu)) return fail(IBV_WC_LOC_LEN_ERR);

    size_t count = 1;
    for (const size_t most = may_join_train(batch[0].size()) ? std::min(sends_.size(), batch.size())
                                                             : 1;
         count < most; ++count) {
      const Send& next = sends_[count];
      if (next.address_handle != first.address_handle || next.remote_qpn != first.remote_qpn ||
          next.remote_qkey != first.remote_qkey || !gather(next, batch[count]) ||
          !may_join_train(batch[count].size())) {
        break;
      }
    }
    FrameHeader header = header_to(Opcode::kDatagram, *path, first.remote_qpn);
    header.qkey_or_psn = (first.remote_qkey & kControlledQkey) != 0 ? qkey_ : first.remote_qkey;
    const size_t gone = send_out(header, batch.first(count));
    for (size_t left = gone; left > 0; --left) complete_oldest_send();
    if (gone < count) {
      blocked_until_ = waits_for_wire() ? kNever : device_.fabric_switch.discard_deadline();
    }
    return gone == count;
  }

  bool fail(ibv_wc_status status) {
    fail_oldest_send(status);
    return true;
  }

  size_t receive(const FrameHeader& header, std::span<const Bytes> messages) override {
    Discards& discards = device_.discards;
    if (header.opcode != Opcode::kDatagram) {
      return discards.add(Discard::kNoQueuePair, messages.size());
    }
    if (header.qkey_or_psn != qkey_) return discards.add(Discard::kWrongKey, messages.size());
    ibv_wc completion = receive_completion();
    completion.src_qp = raw(header.source_qpn) & raw(kMulticastQpn);
    completion.slid = raw(header.source_lid);
    completion.sl = header.service_level & 0xfU;
    completion.wc_flags = header.has_grh != 0 ? IBV_WC_GRH : 0;

    // Without a GRH the slot is undefined. This filling would pass for a multicast GID.
    std::array<uint8_t, kGrhSize> slot{};
    slot.fill(0xff);
    return take_each(messages, [&](Bytes message) {
      if (message.size() > decode_mtu(kPortMtu)) {
        discards.add(Discard::kMalformed);
        return;
      }
      if (header.has_grh != 0) {
        Grh{header.source_gid, header.destination_gid, header.flow_label, header.traffic_class,
            header.hop_limit}
            .write(slot, message.size());
      }
      place(slot, message, completion);
    });
  }

  uint32_t qkey_ = 0;
  TimePoint blocked_until_ = kNever;
};

}  // namespace

std::unique_ptr<SoftQueuePair> make_datagram_queue_pair(Device& device,
                                                        const QueuePairConfig& config) {
  return std::make_unique<DatagramQueuePair>(device, config);
}

}  // namespace ipoib::soft
