// The qdiscs before a TAP that pushes back. Its rings are short, so a burst waits in those.
#pragma once

#include "netif/host/tap/route_socket.h"

namespace ipoib::helper {

// Of each ring's bfifo, in bytes. TCP keeps about three frames of each stream there.
inline constexpr uint32_t kQdiscLimit = 32 * 1024 * 1024;

// Any qdisc that the host or its administrator has chosen stays. Only the kernel's last resort,
// pfifo_fast, is replaced, since it takes its limit from txqueuelen and would be as short as a
// ring. The interface must be up. Throws Error.
void lengthen_default_qdiscs(RouteSocket& socket, int index);
// The same for a new TAP with many rings, which is still down. Once it is up, each ring's change
// takes milliseconds.
void prepare_qdiscs(RouteSocket& socket, int index);

// What the interface's qdiscs have dropped. It keeps the count of one that is replaced.
class QdiscDrops {
 public:
  uint64_t count(RouteSocket& socket, int index);

 private:
  Qdisc root_;
  uint64_t total_ = 0;
};

}  // namespace ipoib::helper
