// A soft fabric in plain memory, for one thread. The same calls always give the same results.
//
// The fabric must outlive its media. Nothing on the way of a frame uses the heap.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "datapath/base/mapping.h"
#include "datapath/hca/soft/shm/lane.h"

namespace ipoib::testing {

class MemoryFabric : public NonMovable {
 public:
  explicit MemoryFabric(size_t lane_capacity = soft::kLaneCapacity);
  ~MemoryFabric() override;

  // Takes the lowest free seat, at the GUID's port. Throws Error when there is none.
  std::unique_ptr<soft::Medium> attach(Guid guid);
  soft::Subnet& subnet();
  // Without what was on its way to a seat that has left.
  soft::Discards& discards() { return discards_; }

  // The bytes that may be on their way from one seat to another. An empty lane takes any frame.
  void set_lane_capacity(size_t bytes) { lane_capacity_ = bytes; }

  // Called with each frame that enters a lane.
  void watch(std::function<void(Bytes frame)> watcher) { watcher_ = std::move(watcher); }

  // What poll() would say of the descriptor() of a medium, an adapter or a management port.
  bool is_readable(int descriptor) const;

 private:
  class FramePool;
  class SeatedMedium;

  bool is_in_use(soft::PortIndex port) const;
  soft::PortIndex take_port(Guid guid);

  Mapping subnet_;
  soft::Discards discards_{};
  size_t lane_capacity_;
  std::unique_ptr<FramePool> frames_;
  std::vector<SeatedMedium*> seats_;
  std::function<void(Bytes)> watcher_;
  uint64_t arrivals_ = 0;
};

}  // namespace ipoib::testing
