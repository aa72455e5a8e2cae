// The engine: one Interface, its queues, and the rings between them. It starts no thread, so the
// daemon gives each part a thread, and the simulator steps them in any order on virtual time.
#pragma once

#include "netif/interface.h"
#include "netif/queue.h"

namespace ipoib {

struct LinkConfig {
  Mode mode = Mode::kDatagram;
  // These four are InterfaceConfig's.
  std::optional<Pkey> pkey{};
  bool follows_group_mtu = true;
  TimePoint holds_frames_until{};
  unsigned accepting_queues = UINT_MAX;
  DatapathConfig datapath{};
  uint64_t seed = 0;
};

struct QueueParts {
  Adapter& adapter;
  HostQueue& host;
  Waker waker;
};

class Link {
 public:
  Link(ManagementPort& management, HostControl& host, const Waker& waker,
       std::span<const QueueParts> queues, const LinkConfig& config);

  Interface& interface() { return *interface_; }
  std::deque<Queue>& queues() { return queues_; }
  const std::deque<QueueRings>& rings() const { return rings_; }

 private:
  std::deque<QueueRings> rings_;
  std::deque<Queue> queues_;
  std::optional<Interface> interface_;
};

}  // namespace ipoib
