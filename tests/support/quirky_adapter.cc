#include "tests/support/quirky_adapter.h"

#include "datapath/base/check.h"
#include "datapath/wire/checksum.h"
#include "datapath/wire/ip.h"

namespace ipoib::testing {
namespace {

MutableBytes bytes_of(const ibv_sge& entry) {
  return {reinterpret_cast<uint8_t*>(entry.addr), entry.length};
}

// As hardware does it: the field holds the pseudo-header's sum, and the headers are in one piece.
void finish_checksum(const ibv_send_wr& request) {
  constexpr size_t kUdpChecksumAt = 6;
  const MutableBytes packet = bytes_of(request.sg_list[0]).subspan(kIpoibHeaderSize);
  const IpProtocol protocol{packet[ipv4::kProtocolAt]};
  IPOIB_CHECK(packet[0] == 0x45 && (protocol == IpProtocol::kTcp || protocol == IpProtocol::kUdp));
  IPOIB_CHECK((load16(packet, ipv4::kFragmentAt) & ~unsigned{ipv4::kDontFragment}) == 0);
  const MutableBytes transport = packet.subspan(ipv4::kHeaderSize);
  uint64_t sum = sum_of(transport);
  if (request.num_sge == 2) sum += sum_of(bytes_of(request.sg_list[1]));
  store16(transport, protocol == IpProtocol::kTcp ? tcp::kChecksumAt : kUdpChecksumAt,
          checksum_from(sum));
}

}  // namespace

class QuirkyAdapter::WatchedQueuePair final : public QueuePair {
 public:
  WatchedQueuePair(QuirkyAdapter& adapter, std::unique_ptr<QueuePair> inner, ibv_qp_type type)
      : adapter_(adapter), inner_(std::move(inner)), type_(type) {}
  ~WatchedQueuePair() override { adapter_.note_blocking_call(); }

  Qpn number() const override { return inner_->number(); }
  ibv_qp_state state() override {
    const ibv_qp_state state = slowly().state();
    return state == IBV_QPS_SQE && adapter_.quirks.starts_queue_pairs_once ? IBV_QPS_ERR : state;
  }
  int modify(const ibv_qp_attr& attributes, unsigned mask) override {
    if ((mask & IBV_QP_MIN_RNR_TIMER) != 0) adapter_.rnr_timers.push_back(attributes.min_rnr_timer);
    ibv_qp_attr taken = attributes;
    if (taken.qp_state == IBV_QPS_RESET && adapter_.quirks.starts_queue_pairs_once)
      taken.qp_state = IBV_QPS_ERR;
    return slowly().modify(taken, mask);
  }
  int attach(const Gid& mgid, Lid mlid) override { return slowly().attach(mgid, mlid); }
  int detach(const Gid& mgid, Lid mlid) override { return slowly().detach(mgid, mlid); }

  int post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) override {
    return inner_->post_receive(first, refused);
  }

  // Unlike hardware it writes to the driver's buffer, so it undoes that for what is not posted.
  int post_send(ibv_send_wr* first, ibv_send_wr** refused) override {
    std::vector<std::pair<ibv_send_wr*, std::vector<uint8_t>>> originals;
    for (ibv_send_wr* request = first; request != nullptr; request = request->next) {
      if ((request->send_flags & IBV_SEND_IP_CSUM) == 0) continue;
      IPOIB_CHECK(adapter_.quirks.checksums_datagrams && type_ == IBV_QPT_UD);
      const Bytes head = bytes_of(request->sg_list[0]);
      originals.push_back({request, {head.begin(), head.end()}});
      request->send_flags &= ~unsigned{IBV_SEND_IP_CSUM};
      finish_checksum(*request);
      ++adapter_.checksums_made;
    }
    const int error = inner_->post_send(first, refused);
    for (const auto& [request, head] : originals) {
      if (error != 0 && request >= *refused) store_bytes(bytes_of(request->sg_list[0]), 0, head);
    }
    return error;
  }

 private:
  QueuePair& slowly() {
    adapter_.note_blocking_call();
    return *inner_;
  }

  QuirkyAdapter& adapter_;
  std::unique_ptr<QueuePair> inner_;
  ibv_qp_type type_;
};

AdapterLimits QuirkyAdapter::limits() const {
  AdapterLimits limits = ForwardingAdapter::limits();
  limits.has_srq = quirks.has_srq;
  limits.checksums_datagrams = quirks.checksums_datagrams;
  limits.completion_queue_depth = quirks.largest_cq.value_or(limits.completion_queue_depth);
  return limits;
}

std::unique_ptr<ReceiveRing> QuirkyAdapter::create_srq(uint32_t depth) {
  IPOIB_CHECK(quirks.has_srq);
  return ForwardingAdapter::create_srq(depth);
}

std::unique_ptr<QueuePair> QuirkyAdapter::create_queue_pair(const QueuePairConfig& config) {
  note_blocking_call();
  return std::make_unique<WatchedQueuePair>(*this, ForwardingAdapter::create_queue_pair(config),
                                            config.type);
}

void QuirkyAdapter::normalize_rx(std::span<RxCompletion> batch) {
  for (const RxCompletion& received : batch) {
    if (vouches_for_checksums && received.is_datagram) {
      received.completion->wc_flags |= IBV_WC_IP_CSUM_OK;
    }
  }
}

void QuirkyAdapter::advance(TimePoint now) {
  worker_.advance(now);
  ForwardingAdapter::advance(now);
}

TimePoint QuirkyAdapter::prepare_to_sleep() {
  return std::min(worker_.deadline(), ForwardingAdapter::prepare_to_sleep());
}

void add_quirks(Port& port, const Quirks& quirks) {
  for (std::unique_ptr<Adapter>& adapter : port.adapters) {
    adapter = std::make_unique<QuirkyAdapter>(std::move(adapter), quirks);
  }
}

void SlowWorker::submit(Task work, Task done) {
  const auto marked_work = [this, work] {
    is_working_ = true;
    work();
    is_working_ = false;
  };
  if (!quirks_.job_time) return Worker::submit(marked_work, done);
  if (steps_.empty()) step_at_ = now_ + *quirks_.job_time;
  steps_.insert(steps_.end(), {marked_work, done});
}

void SlowWorker::take_step() {
  const auto step = std::move(steps_.front());
  steps_.pop_front();
  step_at_ = steps_.empty() ? kNever : now_ + quirks_.job_time.value_or(0s);
  step();
}

void SlowWorker::finish() {
  while (!steps_.empty()) take_step();
}

void SlowWorker::advance(TimePoint now) {
  now_ = now;
  if (now >= step_at_) take_step();
}

}  // namespace ipoib::testing
