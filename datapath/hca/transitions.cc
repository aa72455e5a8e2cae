#include "datapath/hca/transitions.h"

namespace ipoib {
namespace {

struct Step {
  ibv_qp_state state;
  unsigned mask;
};

int walk(QueuePair& qp, ibv_qp_attr& attributes, std::initializer_list<Step> steps) {
  for (const Step& step : steps) {
    attributes.qp_state = step.state;
    if (const int error = qp.modify(attributes, IBV_QP_STATE | step.mask)) return error;
  }
  return 0;
}

}  // namespace

int start_queue_pair(QueuePair& qp, const DatagramSettings& settings) {
  ibv_qp_attr attributes{};
  attributes.port_num = settings.port;
  attributes.pkey_index = settings.pkey_index;
  attributes.qkey = settings.qkey;
  return walk(qp, attributes,
              {{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
               {IBV_QPS_RTR, 0},
               {IBV_QPS_RTS, IBV_QP_SQ_PSN}});
}

int start_queue_pair(QueuePair& qp, const ConnectedSettings& settings) {
  ibv_qp_attr attributes{};
  attributes.port_num = settings.port;
  attributes.pkey_index = settings.pkey_index;
  attributes.ah_attr = to_verbs(settings.path, settings.port);
  attributes.path_mtu = static_cast<ibv_mtu>(settings.mtu);
  attributes.dest_qp_num = raw(settings.remote_qpn);
  attributes.rq_psn = settings.receive_psn;
  attributes.sq_psn = settings.send_psn;
  attributes.min_rnr_timer = settings.rnr_timer;
  attributes.timeout = settings.ack_timeout;
  attributes.retry_cnt = settings.retries;
  attributes.rnr_retry = settings.rnr_retries;
  return walk(qp, attributes,
              {{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
               {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
               {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                 IBV_QP_MAX_QP_RD_ATOMIC}});
}

int move_queue_pair(QueuePair& qp, ibv_qp_state state) {
  ibv_qp_attr attributes{};
  return walk(qp, attributes, {{state, 0}});
}

int change_qkey(QueuePair& qp, uint32_t qkey) {
  ibv_qp_attr attributes{};
  attributes.qkey = qkey;
  return walk(qp, attributes, {{IBV_QPS_RTS, IBV_QP_QKEY}});
}

int change_rnr_timer(QueuePair& qp, uint8_t timer) {
  ibv_qp_attr attributes{};
  attributes.min_rnr_timer = timer;
  return walk(qp, attributes, {{IBV_QPS_RTS, IBV_QP_MIN_RNR_TIMER}});
}

void run_job(Adapter& adapter, const std::function<int()>& work,
             const std::function<void(int)>& done) {
  const auto result = std::make_shared<int>();
  adapter.worker().submit([work, result] { *result = work(); },
                          [done, result] {
                            if (done) done(*result);
                          });
}

ibv_ah_attr to_verbs(const AddressVector& vector, uint8_t port) {
  ibv_ah_attr attributes{};
  attributes.dlid = raw(vector.lid);
  attributes.sl = vector.service_level;
  attributes.static_rate = vector.rate;
  attributes.src_path_bits = vector.path_bits;
  attributes.port_num = port;
  attributes.is_global = vector.global ? 1 : 0;
  store_bytes(attributes.grh.dgid.raw, 0, vector.gid.bytes);
  attributes.grh.flow_label = vector.flow_label;
  attributes.grh.hop_limit = vector.hop_limit;
  attributes.grh.traffic_class = vector.traffic_class;
  return attributes;
}

AddressVector from_verbs(const ibv_ah_attr& attributes) {
  return {.lid = Lid{attributes.dlid},
          .service_level = attributes.sl,
          .rate = attributes.static_rate,
          .path_bits = attributes.src_path_bits,
          .global = attributes.is_global != 0,
          .gid = {load_array<16>(attributes.grh.dgid.raw, 0)},
          .flow_label = attributes.grh.flow_label,
          .hop_limit = attributes.grh.hop_limit,
          .traffic_class = attributes.grh.traffic_class};
}

}  // namespace ipoib
