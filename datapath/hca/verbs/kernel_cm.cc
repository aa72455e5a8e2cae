#include "datapath/hca/verbs/kernel_cm.h"

#include <infiniband/ib.h>
#include <infiniband/umad_sa.h>

#include <deque>
#include <map>

#include "datapath/hca/transitions.h"
#include "datapath/hca/verbs/cm_channel.h"

namespace ipoib::verbs {
namespace {

constexpr int kResolveWaitMs = 1000;

sockaddr_ib address_of(const Gid& gid, Pkey pkey, uint64_t service_id) {
  sockaddr_ib address{};
  address.sib_family = AF_IB;
  address.sib_pkey = htobe16(raw(pkey));
  store_bytes(address.sib_addr.sib_raw, 0, gid.bytes);
  address.sib_sid = htobe64(service_id);
  address.sib_sid_mask = service_id != 0 ? ~uint64_t{0} : 0;
  return address;
}

// The request's path, with the hop limit that makes the kernel use a GRH.
ibv_path_data global_path_of(const CmMessage& request) {
  constexpr uint8_t kReversible = 0x80;
  const auto exactly = [](unsigned code) {
    return umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, static_cast<uint8_t>(code));
  };
  const CmPath& path = request.path;
  ibv_path_data data{};
  data.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
  ibv_path_record& record = data.path;
  record.service_id = htobe64(request.service_id);
  store_bytes(record.dgid.raw, 0, path.remote_gid.bytes);
  store_bytes(record.sgid.raw, 0, path.local_gid.bytes);
  record.dlid = htobe16(raw(path.remote_lid));
  record.slid = htobe16(raw(path.local_lid));
  record.flowlabel_hoplimit = htobe32(path.flow_label << 8U | 1U);
  record.tclass = path.traffic_class;
  record.reversible_numpath = kReversible;
  record.pkey = htobe16(raw(request.pkey));
  record.qosclass_sl = htobe16(path.service_level);
  record.mtu = exactly(request.mtu);
  record.rate = exactly(path.rate);
  record.packetlifetime = exactly(path.ack_timeout - 1U);
  return data;
}

// All but the three overrides runs on the worker.
class RdmaCm final : public KernelCm {
 public:
  RdmaCm(Poller& poller, ThreadWorker& worker, bool requires_grh)
      : worker_(worker),
        requires_grh_(requires_grh),
        channel_(CmChannel::open(poller, worker,
                                 [this](const rdma_cm_event& event) { return handle(event); })) {}

  bool is_open() const { return channel_ != nullptr; }

  void send(const CmMessage& message) override {
    worker_.submit([this, message] { act_on(message); }, {});
  }

  void forget(uint32_t local_id) override {
    worker_.submit([this, local_id] { exchanges_.erase(local_id); }, {});
  }

  std::optional<Answer> receive() override {
    if (answers_.empty()) return std::nullopt;
    const Answer first = answers_.front();
    answers_.pop_front();
    return first;
  }

 private:
  // Destroying the ID makes the kernel send whichever of REJ and DREQ is due.
  struct Exchange {
    CmMessage request;
    CmId id{};
  };

  void act_on(const CmMessage& message) {
    const auto known = exchanges_.find(message.local_id);
    if (known == exchanges_.end()) {
      if (message.kind == CmKind::kRequest) start(message);
    } else if (message.kind == CmKind::kReadyToUse) {
      checked("rdma_establish", rdma_establish(known->second.id.get()));
    } else if (message.kind == CmKind::kDisconnectRequest) {
      end(known->second, {.kind = CmKind::kDisconnectReply});
    } else if (message.kind == CmKind::kReject) {
      exchanges_.erase(known);
    }
  }

  void start(const CmMessage& request) {
    Exchange& exchange = exchanges_[request.local_id] = {request};
    sockaddr_ib source = address_of(request.path.local_gid, request.pkey, 0);
    sockaddr_ib destination = address_of(request.path.remote_gid, request.pkey, request.service_id);
    exchange.id = channel_->make_id(RDMA_PS_IB, &exchange);
    if (!exchange.id ||
        checked("rdma_resolve_addr",
                rdma_resolve_addr(exchange.id.get(), reinterpret_cast<sockaddr*>(&source),
                                  reinterpret_cast<sockaddr*>(&destination), kResolveWaitMs)) !=
            0) {
      end(exchange, {.kind = CmKind::kReject, .reason = RejectReason::kNoResources});
    }
  }

  Task handle(const rdma_cm_event& event) {
    Exchange& exchange = *static_cast<Exchange*>(event.id->context);
    const auto last_message = advance(exchange, event);
    if (!last_message) return {};
    return [this, &exchange, last_message] { end(exchange, *last_message); };
  }

  // Returns the message that ends the exchange, if this event does.
  std::optional<CmMessage> advance(Exchange& exchange, const rdma_cm_event& event) {
    bool goes_on = false;
    switch (event.event) {
      case RDMA_CM_EVENT_ADDR_RESOLVED: goes_on = resolve_route(exchange); break;
      case RDMA_CM_EVENT_ROUTE_RESOLVED: goes_on = connect(exchange); break;
      case RDMA_CM_EVENT_CONNECT_RESPONSE:
        goes_on = pass_on_reply(exchange, event.param.conn);
        break;
      case RDMA_CM_EVENT_ESTABLISHED:
      case RDMA_CM_EVENT_ADDR_CHANGE: return std::nullopt;
      case RDMA_CM_EVENT_DISCONNECTED: return CmMessage{.kind = CmKind::kDisconnectRequest};
      case RDMA_CM_EVENT_REJECTED:
        return CmMessage{.kind = CmKind::kReject,
                         .reason = RejectReason{static_cast<uint16_t>(event.status)}};
      default: break;
    }
    if (goes_on) return std::nullopt;
    return CmMessage{.kind = CmKind::kReject, .reason = RejectReason::kTimeout};
  }

  // The kernel would take the SA's path as it is, and this port refuses one with no GRH.
  bool resolve_route(const Exchange& exchange) const {
    rdma_cm_id* id = exchange.id.get();
    if (!requires_grh_ || exchange.request.path.hop_limit != 0)
      return checked("rdma_resolve_route", rdma_resolve_route(id, kResolveWaitMs)) == 0;
    ibv_path_data path = global_path_of(exchange.request);
    return checked("rdma_set_option", rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH,
                                                      &path, sizeof path)) == 0;
  }

  static bool connect(const Exchange& exchange) {
    const CmMessage& request = exchange.request;
    const auto data = request.private_data();
    rdma_conn_param terms{};
    terms.private_data = data.data();
    terms.private_data_len = data.size();
    terms.retry_count = request.retries;
    terms.rnr_retry_count = request.rnr_retries;
    terms.srq = request.has_srq ? 1 : 0;
    terms.qp_num = raw(request.qpn);
    return checked("rdma_connect", rdma_connect(exchange.id.get(), &terms)) == 0;
  }

  bool pass_on_reply(const Exchange& exchange, const rdma_conn_param& terms) {
    const auto read = [&](ibv_qp_attr& attributes, ibv_qp_state state) {
      attributes.qp_state = state;
      int mask = 0;
      return checked("rdma_init_qp_attr",
                     rdma_init_qp_attr(exchange.id.get(), &attributes, &mask)) == 0;
    };
    ibv_qp_attr receiving{};
    ibv_qp_attr sending{};
    if (terms.private_data_len < CmMessage::kPrivateDataSize || !read(receiving, IBV_QPS_RTR) ||
        !read(sending, IBV_QPS_RTS)) {
      return false;
    }
    CmMessage reply{.kind = CmKind::kReply,
                    .qpn = Qpn{receiving.dest_qp_num},
                    .starting_psn = sending.sq_psn & kPsnMask,
                    .rnr_retries = sending.rnr_retry};
    reply.parse_private_data(
        {static_cast<const uint8_t*>(terms.private_data), terms.private_data_len});
    answer(exchange, {.message = reply,
                      .receive_psn = receiving.rq_psn & kPsnMask,
                      .mtu = static_cast<uint8_t>(receiving.path_mtu),
                      .path = from_verbs(receiving.ah_attr)});
    return true;
  }

  // The kernel keeps the real communication IDs to itself, so ours stands for both.
  void answer(const Exchange& exchange, Answer answer) {
    answer.message.local_id = answer.message.remote_id = exchange.request.local_id;
    worker_.inbox()->post([this, answer] { answers_.push_back(answer); });
  }

  void end(const Exchange& exchange, const CmMessage& last_message) {
    answer(exchange, {.message = last_message});
    exchanges_.erase(uint32_t{exchange.request.local_id});
  }

  ThreadWorker& worker_;
  bool requires_grh_;
  std::unique_ptr<CmChannel> channel_;
  // The connection table bounds both: an exchange for each entry, and two answers for each.
  std::map<uint32_t, Exchange> exchanges_;
  std::deque<Answer> answers_;
};

}  // namespace

std::unique_ptr<KernelCm> open_kernel_cm(Poller& poller, ThreadWorker& worker, bool requires_grh) {
  auto cm = std::make_unique<RdmaCm>(poller, worker, requires_grh);
  return cm->is_open() ? std::move(cm) : nullptr;
}

}  // namespace ipoib::verbs
