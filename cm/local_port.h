// What the parts of the control plane share: the port they act for, and the way to the adapter.
#pragma once

#include "datapath/datapath.h"
#include "datapath/hca/port.h"

namespace ipoib {

struct CmPeer;

// Which of its link's queues a control plane serves. Only the first speaks CM on the wire, and a
// communication ID of ours tells which queue has the connection.
struct QueueRole {
  unsigned index = 0;
  unsigned count = 1;
  // The QPN that peers know the host by, which is the first queue's.
  Qpn host_endpoint{};
  std::function<void(unsigned queue, const CmPeer&, const CmMessage&)> pass{};

  bool is_first() const { return index == 0; }
};

struct LocalPort {
  ManagementPort& management;
  Adapter& adapter;
  Datapath& datapath;
  Counters& counters;
  Random random;
  QueueRole queue{};

  PortInfo info{};
  PkeyEntry pkey{};

  // Grows whenever a path, group, neighbour or connection changes. The send path caches its routes
  // under it, and drops the pointers in them when it moves.
  uint64_t revision = 1;
};

// How far a path or a group has come.
enum class Reachability { kResolving, kReady, kFailed };

}  // namespace ipoib
