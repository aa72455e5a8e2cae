// The queue pair state transitions that IPoIB needs. Each returns 0 or an errno.
#pragma once

#include "datapath/hca/adapter.h"

namespace ipoib {

struct DatagramSettings {
  uint8_t port = 0;
  uint16_t pkey_index = 0;
  uint32_t qkey = 0;

  bool operator==(const DatagramSettings&) const = default;
};

struct ConnectedSettings {
  uint8_t port = 0;
  uint16_t pkey_index = 0;
  AddressVector path{};
  uint8_t mtu = 0;
  Qpn remote_qpn{};
  uint32_t send_psn = 0;
  uint32_t receive_psn = 0;
  uint8_t ack_timeout = 0;
  uint8_t retries = 0;
  uint8_t rnr_retries = 0;
  // How long we ask a sender to wait when we have no receive posted.
  uint8_t rnr_timer = 0;
  // The same while we are running but behind, or 0 for no change.
  uint8_t busy_rnr_timer = 0;
};

// From RESET to RTS.
int start_queue_pair(QueuePair& qp, const DatagramSettings& settings);
int start_queue_pair(QueuePair& qp, const ConnectedSettings& settings);

// For the transitions that take no attribute: to RESET, to ERR, and from SQE to RTS.
int move_queue_pair(QueuePair& qp, ibv_qp_state state);
int change_qkey(QueuePair& qp, uint32_t qkey);
int change_rnr_timer(QueuePair& qp, uint8_t timer);

// Submits a call like those above to the adapter's worker. `done` may be empty.
void run_job(Adapter& adapter, const std::function<int()>& work,
             const std::function<void(int)>& done);

ibv_ah_attr to_verbs(const AddressVector& vector, uint8_t port);
AddressVector from_verbs(const ibv_ah_attr& attributes);

}  // namespace ipoib
