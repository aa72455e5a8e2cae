// What the stages of one queue share.
#pragma once

#include "datapath/datapath.h"
#include "netif/host/host_queue.h"
#include "netif/message/link_view.h"

namespace ipoib {

struct QueueContext {
  unsigned index;
  // Those of every queue, by index.
  std::deque<QueueRings>& all_rings;
  QueueRings& rings;
  HostQueue& host;
  Datapath& datapath;
  Counters& counters;
  LinkView& view;
};

}  // namespace ipoib
