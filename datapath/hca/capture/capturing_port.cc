#include "datapath/hca/capture/capturing_port.h"

#include <infiniband/umad_types.h>

#include <map>
#include <mutex>
#include <unordered_map>

#include "datapath/hca/forwarding.h"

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

class CapturingManagementPort final : public ForwardingManagementPort {
 public:
  CapturingManagementPort(std::unique_ptr<ManagementPort> inner, Recorder& recorder)
      : ForwardingManagementPort(std::move(inner)), writer_(recorder) {}

  void advance(TimePoint now) override {
    writer_.refresh();
    inner_->advance(now);
  }

  void send_mad(const MadPacket& packet) override {
    record(packet, writer_.local().lid, packet.peer);
    inner_->send_mad(packet);
  }

  std::optional<MadPacket> receive_mad() override {
    auto packet = inner_->receive_mad();
    if (packet) record(*packet, packet->peer, writer_.local().lid);
    return packet;
  }

 private:
  void record(const MadPacket& packet, Lid source, Lid destination) const {
    if (!writer_.is_capturing()) return;
    const Recorder::LocalAddress& local = writer_.local();
    writer_.write({.source = source,
                   .destination = destination,
                   .service_level = packet.service_level,
                   .pkey = packet.pkey_index == 0 ? local.first_pkey : local.pkey,
                   .destination_qpn = kManagementQpn,
                   .source_qpn = kManagementQpn,
                   .qkey = UMAD_QKEY,
                   .grh = packet.grh},
                  packet.mad);
  }

  Recorder::Writer writer_;
};

class CapturingAdapter final : public ForwardingAdapter {
 public:
  CapturingAdapter(std::unique_ptr<Adapter> inner, Recorder& recorder)
      : ForwardingAdapter(std::move(inner)), writer_(recorder) {}
  // A job may hold one of our queue pairs.
  ~CapturingAdapter() override { inner_->worker().finish(); }

  std::unique_ptr<QueuePair> create_queue_pair(const QueuePairConfig& config) override;
  std::unique_ptr<AddressHandle> create_address_handle(const AddressVector& vector) override;

  void advance(TimePoint now) override {
    writer_.refresh();
    inner_->advance(now);
  }

  void normalize_rx(std::span<RxCompletion> batch) override {
    inner_->normalize_rx(batch);
    if (!writer_.is_capturing()) return;
    for (const RxCompletion& received : batch)
      record_receive(*received.completion, received.buffer);
  }

 private:
  class WatchedQueuePair;
  class WatchedHandle;

  template <typename Use>
  void with_wiring(Qpn qpn, Use use);
  void record_send(Qpn qpn, const ibv_send_wr& request);
  void record_receive(const ibv_wc& completion, Bytes buffer);

  Recorder::Writer writer_;
  std::unordered_map<const ibv_ah*, AddressVector> vectors_;
  // Jobs change it. While any can run, the adapter's thread only tries the lock.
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
    if (!adapter_.writer_.is_capturing()) return error;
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
  return std::make_unique<WatchedQueuePair>(*this, inner_->create_queue_pair(config), config.type);
}

std::unique_ptr<AddressHandle> CapturingAdapter::create_address_handle(
    const AddressVector& vector) {
  auto handle = inner_->create_address_handle(vector);
  return handle ? std::make_unique<WatchedHandle>(*this, std::move(handle), vector) : nullptr;
}

// Rather than wait for a job, it counts the frame as lost.
template <typename Use>
void CapturingAdapter::with_wiring(Qpn qpn, Use use) {
  if (const std::unique_lock lock(wiring_mutex_, std::try_to_lock); lock) {
    if (const auto found = wiring_.find(qpn); found != wiring_.end()) return use(found->second);
  }
  writer_.count_lost();
}

void CapturingAdapter::record_send(Qpn qpn, const ibv_send_wr& request) {
  static_assert(kSendSges == 2);
  const auto part = [&](int index) -> Bytes {
    if (index >= request.num_sge) return {};
    const ibv_sge& entry = request.sg_list[index];
    return {reinterpret_cast<const uint8_t*>(entry.addr), entry.length};
  };
  with_wiring(qpn, [&](Wiring& wiring) {
    Envelope envelope{.source = writer_.local().lid,
                      .destination = wiring.remote_lid,
                      .service_level = wiring.service_level,
                      .pkey = writer_.local().pkey,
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
        envelope.grh = {writer_.local().gid, to.gid, to.flow_label, to.traffic_class, to.hop_limit};
      }
    }
    writer_.write(envelope, part(0), part(1));
  });
}

void CapturingAdapter::record_receive(const ibv_wc& completion, Bytes buffer) {
  const Bytes message = buffer.first(std::min<size_t>(completion.byte_len, buffer.size()));
  const Qpn qpn{completion.qp_num};
  with_wiring(qpn, [&](Wiring& wiring) {
    Envelope envelope{.source = wiring.remote_lid,
                      .destination = writer_.local().lid,
                      .service_level = wiring.service_level,
                      .pkey = writer_.local().pkey,
                      .destination_qpn = qpn,
                      .psn = wiring.receive_psn++,
                      .is_datagram = wiring.is_datagram};
    if (!wiring.is_datagram) return writer_.write(envelope, message);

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
    writer_.write(envelope, message.subspan(std::min(kGrhSize, message.size())));
  });
}

}  // namespace

Port make_capturing(Port port, Recorder& recorder) {
  port.management = std::make_unique<CapturingManagementPort>(std::move(port.management), recorder);
  for (std::unique_ptr<Adapter>& adapter : port.adapters) {
    adapter = std::make_unique<CapturingAdapter>(std::move(adapter), recorder);
  }
  return port;
}

}  // namespace ipoib::capture
