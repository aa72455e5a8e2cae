#include "tools/capture/capturing_adapter.h"

#include <infiniband/umad_types.h>

#include <map>
#include <unordered_map>

#include "datapath/hca/forwarding_adapter.h"
#include "tools/capture/frame.h"

namespace ipoib::capture {
namespace {

constexpr Qpn kManagementQpn{1};

// What a queue pair has been told, which work requests and completions do not repeat.
struct Wiring {
  bool is_datagram = false;
  uint32_t qkey = 0;
  std::map<Gid, Lid> groups{};

  Lid remote_lid{};
  Qpn remote_qpn{};
  uint8_t service_level = 0;

  // These count captured messages, as the adapter does not show its own.
  uint32_t send_psn = 0;
  uint32_t receive_psn = 0;
};

class CapturingAdapter final : public ForwardingAdapter {
 public:
  CapturingAdapter(std::unique_ptr<Adapter> inner, Recorder& recorder)
      : ForwardingAdapter(std::move(inner)), recorder_(recorder), index_(recorder.enrol()) {}
  // An errand may hold one of our queue pairs.
  ~CapturingAdapter() override { ForwardingAdapter::finish_errands(); }

  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairConfig& config) override;
  std::unique_ptr<AddressHandle> create_address_handle(const AddressVector& vector) override;

  void advance(TimePoint now) override {
    if (revision_ != recorder_.revision()) take_orders();
    ForwardingAdapter::advance(now);
  }

  void witness(std::span<const ibv_wc> completions,
               std::span<const MutableBytes> buffers) override {
    if (ring_ == nullptr) return;
    for (size_t index = 0; index < completions.size(); ++index) {
      if (!buffers[index].empty()) record_receive(completions[index], buffers[index]);
    }
  }

  void send_mad(const MadPacket& packet) override {
    if (ring_ != nullptr) record_mad(packet, orders_.port.lid, packet.peer);
    ForwardingAdapter::send_mad(packet);
  }

  std::optional<MadPacket> receive_mad() override {
    auto packet = ForwardingAdapter::receive_mad();
    if (packet && ring_ != nullptr) record_mad(*packet, packet->peer, orders_.port.lid);
    return packet;
  }

 private:
  class WatchedQueuePair;
  class WatchedHandle;

  void take_orders();
  template <typename Use>
  void with_wiring(Qpn qpn, Use use);
  void record_send(Qpn qpn, const ibv_send_wr& request);
  void record_receive(const ibv_wc& completion, Bytes buffer);
  void record_mad(const MadPacket& packet, Lid source, Lid destination);
  void record(const Envelope& envelope, Bytes payload, Bytes more_payload = {});

  Recorder& recorder_;
  size_t index_;
  uint64_t revision_ = 0;
  Recorder::Orders orders_;
  // Null while nobody captures.
  FrameRing* ring_ = nullptr;

  std::unordered_map<const ibv_ah*, AddressVector> vectors_;
  // Shared with this adapter's errands alone.
  std::mutex wiring_mutex_;
  std::unordered_map<Qpn, Wiring> wiring_;
};

class CapturingAdapter::WatchedHandle final : public AddressHandle {
 public:
  WatchedHandle(CapturingAdapter& adapter, std::unique_ptr<AddressHandle> inner,
                const AddressVector& vector)
      : adapter_(adapter), inner_(std::move(inner)), handle_(inner_->get()) {
    adapter_.vectors_[handle_] = vector;
  }
  ~WatchedHandle() override { adapter_.vectors_.erase(handle_); }

  ibv_ah* get() override { return handle_; }

 private:
  CapturingAdapter& adapter_;
  std::unique_ptr<AddressHandle> inner_;
  ibv_ah* handle_;
};

class CapturingAdapter::WatchedQueuePair final : public ForwardingQueuePair {
 public:
  WatchedQueuePair(CapturingAdapter& adapter, std::unique_ptr<QueuePair> inner, ibv_qp_type type)
      : ForwardingQueuePair(std::move(inner)),
        adapter_(adapter),
        qpn_(ForwardingQueuePair::number()) {
    rewire([&](Wiring& wiring) { wiring.is_datagram = type == IBV_QPT_UD; });
  }
  ~WatchedQueuePair() override {
    const std::lock_guard lock(adapter_.wiring_mutex_);
    adapter_.wiring_.erase(qpn_);
  }

  int modify(const ibv_qp_attr& attributes, unsigned mask) override {
    rewire([&](Wiring& wiring) {
      if ((mask & IBV_QP_QKEY) != 0) wiring.qkey = attributes.qkey;
      if ((mask & IBV_QP_DEST_QPN) == 0) return;
      wiring.remote_lid = Lid{attributes.ah_attr.dlid};
      wiring.remote_qpn = Qpn{attributes.dest_qp_num};
      wiring.service_level = attributes.ah_attr.sl;
    });
    return ForwardingQueuePair::modify(attributes, mask);
  }

  int attach(const Gid& mgid, Lid mlid) override {
    const int error = ForwardingQueuePair::attach(mgid, mlid);
    if (error == 0) rewire([&](Wiring& wiring) { wiring.groups[mgid] = mlid; });
    return error;
  }

  int detach(const Gid& mgid, Lid mlid) override {
    rewire([&](Wiring& wiring) { wiring.groups.erase(mgid); });
    return ForwardingQueuePair::detach(mgid, mlid);
  }

  // The buffers are still whole afterwards, since only this thread reuses them.
  int post_send(ibv_send_wr* first, ibv_send_wr** refused) override {
    const int error = ForwardingQueuePair::post_send(first, refused);
    if (adapter_.ring_ == nullptr) return error;
    const ibv_send_wr* end = error == 0 ? nullptr : *refused;
    for (; first != end; first = first->next) adapter_.record_send(qpn_, *first);
    return error;
  }

 private:
  template <typename Change>
  void rewire(Change change) {
    const std::lock_guard lock(adapter_.wiring_mutex_);
    change(adapter_.wiring_[qpn_]);
  }

  CapturingAdapter& adapter_;
  Qpn qpn_;
};

std::unique_ptr<QueuePair> CapturingAdapter::create_queue_pair(const QueuePairConfig& config) {
  return std::make_unique<WatchedQueuePair>(*this, ForwardingAdapter::create_queue_pair(config),
                                            config.type);
}

std::unique_ptr<AddressHandle> CapturingAdapter::create_address_handle(
    const AddressVector& vector) {
  return std::make_unique<WatchedHandle>(*this, ForwardingAdapter::create_address_handle(vector),
                                         vector);
}

void CapturingAdapter::take_orders() {
  revision_ = recorder_.revision();
  orders_ = recorder_.orders();
  const auto rings = orders_.buffer ? orders_.buffer->rings() : std::span<FrameRing>();
  ring_ = index_ < rings.size() ? &rings[index_] : nullptr;
}

// Rather than wait for an errand, it counts the frame as lost.
template <typename Use>
void CapturingAdapter::with_wiring(Qpn qpn, Use use) {
  if (const std::unique_lock lock(wiring_mutex_, std::try_to_lock); lock) {
    if (const auto found = wiring_.find(qpn); found != wiring_.end()) return use(found->second);
  }
  ++ring_->lost;
}

void CapturingAdapter::record_send(Qpn qpn, const ibv_send_wr& request) {
  static_assert(kSendSges == 2);
  const auto piece = [&](int index) -> Bytes {
    if (index >= request.num_sge) return {};
    const ibv_sge& entry = request.sg_list[index];
    return {reinterpret_cast<const uint8_t*>(entry.addr), entry.length};
  };
  with_wiring(qpn, [&](Wiring& wiring) {
    Envelope envelope{.source = orders_.port.lid,
                      .destination = wiring.remote_lid,
                      .service_level = wiring.service_level,
                      .pkey = orders_.port.pkey,
                      .destination_qpn = wiring.remote_qpn,
                      .psn = wiring.send_psn++,
                      .is_datagram = wiring.is_datagram};
    if (wiring.is_datagram) {
      const auto known = vectors_.find(request.wr.ud.ah);
      const AddressVector to = known != vectors_.end() ? known->second : AddressVector{};
      envelope.destination = to.lid;
      envelope.service_level = to.service_level;
      envelope.destination_qpn = Qpn{request.wr.ud.remote_qpn};
      envelope.source_qpn = qpn;
      envelope.qkey = request.wr.ud.remote_qkey;
      if (to.global) {
        envelope.grh = {orders_.port.gid, to.gid, to.flow_label, to.traffic_class, to.hop_limit};
      }
    }
    record(envelope, piece(0), piece(1));
  });
}

void CapturingAdapter::record_receive(const ibv_wc& completion, Bytes buffer) {
  const Bytes message = buffer.first(std::min<size_t>(completion.byte_len, buffer.size()));
  const Qpn qpn{completion.qp_num};
  with_wiring(qpn, [&](Wiring& wiring) {
    Envelope envelope{.source = wiring.remote_lid,
                      .destination = orders_.port.lid,
                      .service_level = wiring.service_level,
                      .pkey = orders_.port.pkey,
                      .destination_qpn = qpn,
                      .psn = wiring.receive_psn++,
                      .is_datagram = wiring.is_datagram};
    if (!wiring.is_datagram) return record(envelope, message);

    envelope.source = Lid{completion.slid};
    envelope.service_level = completion.sl;
    envelope.source_qpn = Qpn{completion.src_qp};
    envelope.qkey = wiring.qkey;
    if ((completion.wc_flags & IBV_WC_GRH) != 0) envelope.grh = Grh::parse(buffer);
    if (envelope.grh && envelope.grh->destination.is_multicast()) {
      const auto group = wiring.groups.find(envelope.grh->destination);
      envelope.destination = group != wiring.groups.end() ? group->second : Lid{};
      envelope.destination_qpn = kMulticastQpn;
    }
    record(envelope, message.subspan(std::min(kGrhSize, message.size())));
  });
}

void CapturingAdapter::record_mad(const MadPacket& packet, Lid source, Lid destination) {
  record({.source = source,
          .destination = destination,
          .service_level = packet.service_level,
          .pkey = packet.pkey_index == 0 ? orders_.port.first_pkey : orders_.port.pkey,
          .destination_qpn = kManagementQpn,
          .source_qpn = kManagementQpn,
          .qkey = UMAD_QKEY},
         packet.mad);
}

void CapturingAdapter::record(const Envelope& envelope, Bytes payload, Bytes more_payload) {
  const Framing framing(envelope, payload.size() + more_payload.size());
  const Duration now = std::chrono::system_clock::now().time_since_epoch();
  ring_->push(now.count(), std::array{framing.headers(), payload, more_payload, framing.trailer()},
              orders_.snap_length);
}

}  // namespace

std::unique_ptr<Adapter> make_capturing(std::unique_ptr<Adapter> inner, Recorder& recorder) {
  return std::make_unique<CapturingAdapter>(std::move(inner), recorder);
}

}  // namespace ipoib::capture
