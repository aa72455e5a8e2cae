// An event channel of librdmacm's. Any of its calls can block, so a worker makes them.
#pragma once

#include <rdma/rdma_cma.h>

#include "datapath/hca/verbs/owned.h"
#include "datapath/os/thread_worker.h"

namespace ipoib::verbs {

using CmId = Owned<rdma_cm_id, rdma_destroy_id>;

// The worker must be stopped before this is destroyed.
class CmChannel : public NonMovable {
 public:
  // It runs on the worker, and may return what is to run there once the event is acknowledged. An
  // ID or a membership cannot end before that.
  using Handler = std::function<Task(const rdma_cm_event& event)>;

  // Null if the kernel has no rdma_cm device that we can open.
  static std::unique_ptr<CmChannel> open(Poller& poller, Worker& worker, Handler handler);

  // For the worker. Null if the kernel refuses.
  CmId make_id(rdma_port_space space, void* context) const;

 private:
  using OwnedChannel = Owned<rdma_event_channel, rdma_destroy_event_channel>;

  CmChannel(Poller& poller, Worker& worker, OwnedChannel channel, Handler handler);
  void take_events() const;

  OwnedChannel channel_;
  Handler handler_;
};

}  // namespace ipoib::verbs
