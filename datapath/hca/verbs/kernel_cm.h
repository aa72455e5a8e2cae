// Outbound connections through librdmacm. With AF_IB the kernel sends our service ID and private
// data unchanged, so the peer sees an ordinary IPoIB request.
#pragma once

#include "datapath/hca/management_port.h"
#include "datapath/os/thread_worker.h"

namespace ipoib::verbs {

// Null if the kernel has no rdma_cm device that we can open. The worker must be stopped before
// the KernelCm is destroyed.
std::unique_ptr<KernelCm> open_kernel_cm(Poller& poller, ThreadWorker& worker, bool requires_grh);

}  // namespace ipoib::verbs
