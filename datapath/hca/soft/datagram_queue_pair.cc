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

  void publish_ring() override {
    if (ring_depth() <= device_.deepest_datagram_ring) return;
    device_.deepest_datagram_ring = ring_depth();
    device_.medium.publish_ring(kDatagramRings, {.depth = ring_depth()});
  }

  // Only Omni-Path's ports take more than InfiniBand's.
  bool is_too_long(size_t size) const {
    return size > kLargestIbMtu && size > decode_mtu(device_.medium.subnet().port_mtu());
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
    if (is_too_long(batch[0].size())) return fail(IBV_WC_LOC_LEN_ERR);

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

  void receive(const FrameHeader& header, std::span<const Bytes> messages) override {
    if (header.opcode != Opcode::kDatagram) return discard(Discard::kNoQueuePair, messages);
    if (header.qkey_or_psn != qkey_) return discard(Discard::kWrongKey, messages);
    ibv_wc& completion = receive_completion();
    completion.src_qp = raw(header.source_qpn) & raw(kMulticastQpn);
    completion.slid = raw(header.source_lid);
    if (!is_multicast(header.destination_lid)) {
      completion.dlid_path_bits =
          path_bits(header.destination_lid, device_.medium.subnet().traits().lmc);
    }
    completion.sl = header.service_level & 0xfU;
    completion.wc_flags = header.has_grh != 0 ? IBV_WC_GRH : 0;

    // Without a GRH the slot is undefined. This filling would pass for a multicast GID.
    std::array<uint8_t, kGrhSize> slot{};
    slot.fill(0xff);
    take_each(messages, [&](Bytes message) {
      if (is_too_long(message.size())) return discard(Discard::kMalformed, {&message, 1});
      if (header.has_grh != 0) grh_of(header).write(slot, message.size());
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
