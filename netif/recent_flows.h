// When each flow last gave a packet to each next hop.
#pragma once

#include <vector>

#include "datapath/base/time.h"

namespace ipoib {

class RecentFlows {
 public:
  // A flow that shares its slot with a later one is forgotten, and never mistaken for it.
  static constexpr size_t kSlots = 4096;

  // `flow` is a hash of the flow and its next hop.
  void note(uint64_t flow, TimePoint now) { slots_[flow % kSlots] = {flow, now}; }
  bool has_sent_since(uint64_t flow, TimePoint time) const {
    const Slot& slot = slots_[flow % kSlots];
    return slot.flow == flow && slot.sent_at >= time;
  }

 private:
  struct Slot {
    uint64_t flow = 0;
    TimePoint sent_at{};
  };

  std::vector<Slot> slots_ = std::vector<Slot>(kSlots);
};

}  // namespace ipoib
