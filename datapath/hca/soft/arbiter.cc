#include "datapath/hca/soft/arbiter.h"

#include "datapath/hca/soft/queue_pair.h"

namespace ipoib::soft {
namespace {

double count_waiting(const Device& device) {
  return static_cast<double>(std::ranges::count_if(device.busy, &SoftQueuePair::waits_for_wire));
}

}  // namespace

void advance_wire(Device& device) {
  TimePoint busy_until = TimePoint::min();
  for (const SoftQueuePair* each : device.busy) {
    busy_until = std::max(busy_until, each->wants_wire_until());
  }
  device.wire.advance(device.now, busy_until);
  if (device.wire.is_limited()) return;
  for (SoftQueuePair* each : device.busy) each->forget_wire();
}

void share_wire(Device& device) {
  const double budget = device.wire.budget();
  double left = budget;
  // Only one that has stopped waiting gives bytes back, so each round has fewer.
  while (left > 0) {
    const double waiting = count_waiting(device);
    if (waiting == 0) break;
    const double slice = std::exchange(left, 0) / waiting;
    for (SoftQueuePair* each : device.busy) {
      if (each->waits_for_wire()) left += each->use_wire(slice);
    }
  }
  device.wire.spend(std::max(budget - left, 0.0));
}

TimePoint wire_deadline(const Device& device) {
  const double waiting = count_waiting(device);
  if (waiting == 0) return kNever;
  double least = kLargestMessage;
  for (const SoftQueuePair* each : device.busy) {
    if (each->waits_for_wire()) least = std::min(least, each->shortfall());
  }
  return device.wire.deadline_for(least * waiting);
}

}  // namespace ipoib::soft
