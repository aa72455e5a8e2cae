// The soft adapter's unreliable datagram transport (IBA 9.8.3).
#include "datapath/hca/soft/queue_pair.h"

namespace ipoib::soft {
namespace {

// In a work request, a Q_Key with this bit means "the queue pair's own".
constexpr uint32_t kUseOwnQkey = 0x80000000;

class DatagramQueuePair final : public SoftQueuePair {
 public:
  DatagramQueuePair(Device& device, const QueuePairConfig& config)
      : SoftQueuePair(device, config) {}

  TimePoint deadline() const override { return sends_.empty() ? kNever : blocked_until_; }

 private:
  void apply(const ibv_qp_attr& attributes, unsigned mask) override {
    if ((mask & IBV_QP_QKEY) != 0) qkey_ = attributes.qkey;
  }

  bool transmit() override {
    while (!sends_.empty() && send_run()) {
    }
    return false;
  }

  // Sends the oldest, and those after it that have the same header. False if one has to wait.
  bool send_run() {
    const Send first = sends_.front();
    const auto handle = device_.address_handles.find(first.address_handle);
    if (handle == device_.address_handles.end()) {
      fail_oldest_send(IBV_WC_LOC_QP_OP_ERR);
      return true;
    }
    FrameHeader header = header_to(Opcode::kDatagram, handle->second, first.remote_qpn);
    header.qkey_or_psn = (first.remote_qkey & kUseOwnQkey) != 0 ? qkey_ : first.remote_qkey;
    const auto goes_alike = [&](const Send& send) {
      return send.address_handle == first.address_handle && send.remote_qpn == first.remote_qpn &&
             send.remote_qkey == first.remote_qkey;
    };
    while (!sends_.empty() && goes_alike(sends_.front())) {
      if (!send_oldest(header)) return false;
    }
    return true;
  }

  bool send_oldest(const FrameHeader& header) {
    Payload payload;
    if (!gather(sends_.front(), payload)) {
      fail_oldest_send(IBV_WC_LOC_PROT_ERR);
    } else if (payload.size > decode_mtu(kPortMtu)) {
      fail_oldest_send(IBV_WC_LOC_LEN_ERR);
    } else if (device_.fabric_switch.forward(header, payload.parts, device_.now)) {
      complete_oldest_send();
    } else {
      blocked_until_ = device_.fabric_switch.discard_deadline();
      return false;
    }
    return true;
  }

  void receive(const FrameHeader& header, Bytes payload) override {
    if (header.opcode != Opcode::kDatagram || header.qkey_or_psn != qkey_ ||
        payload.size() > decode_mtu(kPortMtu)) {
      return;
    }
    ibv_wc completion{};
    completion.src_qp = raw(header.source_qpn) & raw(kMulticastQpn);
    completion.slid = raw(header.source_lid);
    completion.sl = header.service_level & 0xfU;

    // Without a GRH the slot is undefined. This filling would pass for a multicast GID.
    std::array<uint8_t, kGrhSize> slot{};
    slot.fill(0xff);
    if (header.has_grh != 0) {
      completion.wc_flags = IBV_WC_GRH;
      Grh{header.source_gid, header.destination_gid, header.flow_label, header.traffic_class,
          header.hop_limit}
          .write(slot, payload.size());
    }
    place(slot, payload, completion);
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
