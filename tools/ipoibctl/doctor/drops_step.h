// The step that tells drops which are happening now from old ones, and from harmless ones.
#pragma once

#include "tools/ipoibctl/doctor/counters_step.h"

namespace ipoib::doctor {

// What makes some drops normal.
struct DropContext {
  // A bridge floods frames to us that are for its other ports.
  bool is_bridged = false;
  // A DPDK forwarder sends the link's own questions back.
  bool has_tap = true;
};

// It fails if a counter of harmful drops rises between two readings. It takes the second, and so
// waits, only if one of them is above zero.
Finding check_drops(const StatsReader& read_stats, const DropContext& context);

}  // namespace ipoib::doctor
