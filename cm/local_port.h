// What the parts of the control plane share: the port they act for, and the way to the adapter.
#pragma once

#include "datapath/datapath.h"

namespace ipoib {

struct LocalPort {
  Adapter& adapter;
  Datapath& datapath;
  Counters& counters;
  Random random;

  PortInfo info{};
  PkeyEntry pkey{};

  // Grows whenever a path, group, neighbour or connection changes. The send path caches its routes
  // under it, and drops the pointers in them when it moves.
  uint64_t revision = 1;
};

// How far a path or a group has come.
enum class Reachability { kResolving, kReady, kFailed };

}  // namespace ipoib
