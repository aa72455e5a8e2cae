// How much of the packet pool one destination may hold, and what happens past that.
#pragma once

#include "datapath/base/time.h"

namespace ipoib {

enum class Admission {
  kAccept,
  // Stop reading from the host, and offer the packet again later.
  kWait,
  kShed,
};

inline constexpr size_t kSharePackets = 512;
inline constexpr size_t kShareLargePackets = 32;

// A destination with a full share may hold back the host while it makes progress, so that a burst
// loses nothing. After this long with none it is stalled, and sheds its own excess instead.
inline constexpr Duration kPatience = 100ms;

constexpr Admission admit_to_share(size_t packets, size_t large_packets, bool is_stalled) {
  if (packets < kSharePackets && large_packets < kShareLargePackets) return Admission::kAccept;
  return is_stalled ? Admission::kShed : Admission::kWait;
}

}  // namespace ipoib
