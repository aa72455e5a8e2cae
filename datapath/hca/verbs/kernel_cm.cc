#include "datapath/hca/verbs/kernel_cm.h"

#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <deque>
#include <map>

#include "datapath/base/error.h"
#include "datapath/hca/verbs/owned.h"

namespace ipoib::verbs {
namespace {

constexpr int kResolveWaitMs = 1000;
constexpr Duration kShortagePause = 20ms;
// A zero byte, the UD QPN, and the receive size (RFC 4755 6).
constexpr size_t kPrivateDataSize = 8;

using EventChannel = Owned<rdma_event_channel, rdma_destroy_event_channel>;

sockaddr_ib address_of(const Gid& gid, Pkey pkey, uint64_t service_id) {
  sockaddr_ib address{};
  address.sib_family = AF_IB;
  address.sib_pkey = htobe16(raw(pkey));
  store_bytes(address.sib_addr.sib_raw, 0, gid.bytes);
  address.sib_sid = htobe64(service_id);
  address.sib_sid_mask = service_id != 0 ? ~uint64_t{0} : 0;
  return address;
}

// Any call of librdmacm's can block, so all but the three overrides runs on the worker.
class RdmaCm final : public KernelCm {
 public:
  RdmaCm(Poller& poller, ThreadWorker& worker, EventChannel channel)
      : poller_(poller), worker_(worker), channel_(std::move(channel)) {
    set_non_blocking(channel_->fd);
    // The descriptor stays readable until the worker has taken the events.
    constexpr uint32_t kOnce = EPOLLIN | EPOLLONESHOT;
    poller.watch(channel_->fd, kOnce, [this](uint32_t) {
      worker_.submit([this] { take_events(); }, [this] { poller_.change(channel_->fd, kOnce); });
    });
  }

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
    Owned<rdma_cm_id, rdma_destroy_id> id{};
  };

  void act_on(const CmMessage& message) {
    const auto known = exchanges_.find(message.local_id);
    if (known == exchanges_.end()) {
      if (message.kind == CmKind::kRequest) start(message);
    } else if (message.kind == CmKind::kReadyToUse) {
      rdma_establish(known->second.id.get());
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
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(channel_.get(), &id, &exchange, RDMA_PS_IB) == 0) exchange.id.reset(id);
    if (!exchange.id ||
        rdma_resolve_addr(id, reinterpret_cast<sockaddr*>(&source),
                          reinterpret_cast<sockaddr*>(&destination), kResolveWaitMs) != 0) {
      end(exchange, {.kind = CmKind::kReject, .reason = RejectReason::kNoResources});
    }
  }

  void take_events() {
    for (rdma_cm_event* event = nullptr; rdma_get_cm_event(channel_.get(), &event) == 0;) {
      Exchange& exchange = *static_cast<Exchange*>(event->id->context);
      const auto last_message = handle(exchange, *event);
      // An ID cannot be destroyed before this.
      rdma_ack_cm_event(event);
      if (last_message) end(exchange, *last_message);
    }
    // The event is still there, and would bring us back at once.
    if (is_shortage(errno)) std::this_thread::sleep_for(kShortagePause);
  }

  // Returns the message that ends the exchange, if this event does.
  std::optional<CmMessage> handle(Exchange& exchange, const rdma_cm_event& event) {
    bool goes_on = false;
    switch (event.event) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        goes_on = rdma_resolve_route(exchange.id.get(), kResolveWaitMs) == 0;
        break;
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

  static bool connect(const Exchange& exchange) {
    const CmMessage& request = exchange.request;
    std::array<uint8_t, kPrivateDataSize> data{};
    store24(data, 1, raw(request.ud_qpn));
    store32(data, 4, request.receive_size);
    rdma_conn_param terms{};
    terms.private_data = data.data();
    terms.private_data_len = data.size();
    terms.retry_count = request.retries;
    terms.rnr_retry_count = request.rnr_retries;
    terms.srq = request.has_srq ? 1 : 0;
    terms.qp_num = raw(request.qpn);
    return rdma_connect(exchange.id.get(), &terms) == 0;
  }

  bool pass_on_reply(const Exchange& exchange, const rdma_conn_param& terms) {
    ibv_qp_attr receiving{};
    ibv_qp_attr sending{};
    receiving.qp_state = IBV_QPS_RTR;
    sending.qp_state = IBV_QPS_RTS;
    int mask = 0;
    if (terms.private_data_len < kPrivateDataSize ||
        rdma_init_qp_attr(exchange.id.get(), &receiving, &mask) != 0 ||
        rdma_init_qp_attr(exchange.id.get(), &sending, &mask) != 0) {
      return false;
    }
    const Bytes data(static_cast<const uint8_t*>(terms.private_data), terms.private_data_len);
    answer(exchange, {.message = {.kind = CmKind::kReply,
                                  .ud_qpn = Qpn{load24(data, 1)},
                                  .receive_size = load32(data, 4),
                                  .wants_fences = asks_for_fences(data),
                                  .qpn = Qpn{receiving.dest_qp_num},
                                  .starting_psn = sending.sq_psn & kPsnMask,
                                  .rnr_retries = sending.rnr_retry},
                      .receive_psn = receiving.rq_psn & kPsnMask,
                      .mtu = static_cast<uint8_t>(receiving.path_mtu)});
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

  Poller& poller_;
  ThreadWorker& worker_;
  EventChannel channel_;
  // The connection table bounds both: an exchange for each entry, and two answers for each.
  std::map<uint32_t, Exchange> exchanges_;
  std::deque<Answer> answers_;
};

}  // namespace

std::unique_ptr<KernelCm> open_kernel_cm(Poller& poller, ThreadWorker& worker) {
  // Checked first, because librdmacm would print a warning of its own.
  if (::access("/dev/infiniband/rdma_cm", R_OK | W_OK) != 0) return nullptr;
  EventChannel channel(rdma_create_event_channel());
  if (!channel) return nullptr;
  try {
    return std::make_unique<RdmaCm>(poller, worker, std::move(channel));
  } catch (const Shortage&) {
    return nullptr;
  }
}

}  // namespace ipoib::verbs
