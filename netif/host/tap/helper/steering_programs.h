// The kernel's side of a SteeringTable: one program chooses each frame's ring, and another counts
// what enters the ring and keeps it within a limit in bytes.
#pragma once

#include "datapath/base/file_descriptor.h"
#include "netif/host/tap/tap_device.h"

namespace ipoib::helper {

class SteeringPrograms {
 public:
  // What a ring may hold where the TAP cannot push back. A burst arrives on the first ring, and
  // moves to the lowest that is free. So a queue's first few are long.
  static constexpr size_t kLongRings = 4;
  static constexpr size_t kLongRingLimit = size_t{32} * 1024 * 1024;
  static constexpr size_t kRingLimit = size_t{8} * 1024 * 1024;

  // For a TAP with so many rings for each of so many queues. Throws Error if the kernel refuses.
  SteeringPrograms(size_t queues, size_t rings);

  // They take the place of any earlier ones, and last as long as the TAP. Returns the table.
  FileDescriptor attach(const TapDevice& device) &&;

 private:
  size_t rings_;
  FileDescriptor table_;
  FileDescriptor steering_;
};

}  // namespace ipoib::helper
