// The memory that a link pins, which RLIMIT_MEMLOCK limits. Rings are counted as mlx5 lays them
// out, since its entries are the largest of the families that we have read.
#pragma once

#include <climits>

#include "datapath/base/page_size.h"
#include "datapath/dimensions.h"

namespace ipoib {

struct PinnedMemory {
  size_t at_start = 0;
  // For each peer that a queue sends to by RC and receives from.
  size_t per_connection = 0;
};

inline constexpr AdapterLimits kAmpleLimits{INT_MAX, INT_MAX};

// Each ring takes whole pages, of `page` bytes.
PinnedMemory pinned_memory(const DatapathConfig& config, unsigned queues,
                           const AdapterLimits& limits = kAmpleLimits, size_t page = page_size());

}  // namespace ipoib
