// Handing frames to the host, with the books kept.
#pragma once

#include "netif/host/host_port.h"

namespace ipoib {

inline void deliver_to_host(HostPort& host, std::span<const HostFrame> frames, Counters& counters) {
  if (frames.empty()) return;
  const size_t refused = host.deliver(frames);
  counters.add(Count::kRxHostFrames, frames.size() - refused);
  counters.add(Drop::kRxHostRefused, refused);
}

// One frame that did not come from the fabric like this. `origin` is the counter that explains it.
inline void tell_host(HostPort& host, Bytes frame, Count origin, Counters& counters,
                      const Offload& offload = {}) {
  const HostFrame whole{offload, {&frame, 1}};
  counters.add(origin);
  deliver_to_host(host, {&whole, 1}, counters);
}

}  // namespace ipoib
