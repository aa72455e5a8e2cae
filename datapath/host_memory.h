// Memory of the host's own that is registered with the adapter, so that frames can be lent to us
// where they lie. Registering is a job, and the host goes on copying until it is done.
#pragma once

#include <vector>

#include "datapath/hca/adapter.h"

namespace ipoib {

class HostMemory {
 public:
  // Further areas are left out.
  static constexpr size_t kMaxAreas = 64;

  // The adapter's jobs must be finished before it is destroyed.
  explicit HostMemory(Adapter& adapter) : adapter_(adapter) {}

  // Nothing unless all of it lies in one area.
  std::optional<uint32_t> lkey_of(Bytes bytes) const {
    const auto start = reinterpret_cast<uintptr_t>(bytes.data());
    for (const Area& area : areas_) {
      if (start >= area.start && start + bytes.size() <= area.end) return area.lkey;
    }
    return std::nullopt;
  }

  // What the adapter refuses is left out, with a line in the log that has `name`.
  void add(std::vector<MutableBytes> areas, const std::string& name);
  // Forgets those that are being added too. No loan may be left.
  void clear();

 private:
  struct Area {
    uintptr_t start;
    uintptr_t end;
    uint32_t lkey;
    std::unique_ptr<MemoryRegion> region;
  };

  Adapter& adapter_;
  std::vector<Area> areas_;
  // Those that have been asked for since clear(), and how often that was called.
  size_t ordered_ = 0;
  uint64_t generation_ = 0;
};

}  // namespace ipoib
