// A shared receive queue and its buffers. Each buffer is posted, lent out, or spare; the driver
// copies from a lent buffer before it asks for more, so none is ever replaced or allocated.
#pragma once

#include <vector>

#include "datapath/base/mapping.h"
#include "datapath/counters.h"
#include "datapath/hca/adapter.h"

namespace ipoib {

class ReceiveQueue {
 public:
  // Writable room before each buffer, for the Ethernet header.
  static constexpr size_t kHeadroom = 64;

  // `tag` goes in the high half of each wr_id.
  ReceiveQueue(Adapter& adapter, uint32_t depth, size_t buffer_size, uint32_t tag,
               Counters& counters);

  ReceiveRing& ring() { return *srq_; }
  uint32_t depth() const { return static_cast<uint32_t>(is_posted_.size()); }

  // Lends the buffer until the next refill(). Nothing if the id is not that of a posted buffer.
  std::optional<MutableBytes> take(uint64_t wr_id);
  // False if some could not be posted; they are tried again the next time.
  bool refill();

 private:
  MutableBytes buffer(uint32_t index) const;

  size_t buffer_size_;
  uint32_t tag_;
  Counters& counters_;
  Mapping memory_;
  std::unique_ptr<MemoryRegion> region_;
  std::unique_ptr<ReceiveRing> srq_;
  std::vector<bool> is_posted_;
  std::vector<uint32_t> unposted_;
};

}  // namespace ipoib
