// One open port of an RDMA device: a management port for the control thread, and an adapter for
// each queue's thread. All may be in use at once, and they may be destroyed in any order.
//
// They serve one another, so each needs its turns. On the soft fabric, the management port's CM
// datagrams and events pass through the first adapter. With rdma-core, the adapters' port events
// come from the management port, and a RoCE path is answered once every adapter has resolved it.
#pragma once

#include <vector>

#include "datapath/hca/adapter.h"
#include "datapath/hca/management_port.h"

namespace ipoib {

struct Port {
  std::unique_ptr<ManagementPort> management;
  std::vector<std::unique_ptr<Adapter>> adapters;
};

}  // namespace ipoib
