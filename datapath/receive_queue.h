// Receive buffers, on a shared receive queue if the adapter has them, and otherwise on the ring of
// one queue pair. Each buffer is posted, lent out, or spare; the driver copies from a lent buffer
// before it asks for more, so none is ever replaced or allocated.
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

  static size_t memory_size(uint32_t depth, size_t buffer_size);
  static uint32_t tag_in(uint64_t wr_id) { return static_cast<uint32_t>(wr_id >> 32U); }
  // Null if the adapter has none.
  ReceiveRing* srq() const { return srq_.get(); }
  uint32_t depth() const { return static_cast<uint32_t>(is_posted_.size()); }

  // Lends the buffer until the next refill(). Nothing if the id is not that of a posted buffer.
  std::optional<MutableBytes> take(uint64_t wr_id);
  // False if some could not be posted; they are tried again the next time.
  bool refill();

  // With no SRQ: posts every buffer to a ring that is new or has been reset. Completions from
  // before are stale.
  bool start_on(ReceiveRing& ring);
  // Nothing is posted in between.
  void pause() { is_paused_ = true; }
  void resume();

 private:
  MutableBytes buffer(uint32_t index) const;

  // A wr_id is the tag, the generation, and 16 bits for the buffer's index.
  uint64_t id_prefix() const { return uint64_t{tag_} << 16U | generation_; }

  size_t buffer_size_;
  uint32_t tag_;
  uint16_t generation_ = 0;
  Counters& counters_;
  Mapping memory_;
  std::unique_ptr<MemoryRegion> region_;
  std::unique_ptr<ReceiveRing> srq_;
  ReceiveRing* ring_ = nullptr;
  bool is_paused_ = true;
  // Bytes, since neighbouring bits would each wait for the last one's store.
  std::vector<uint8_t> is_posted_;
  std::vector<uint32_t> unposted_;
};

}  // namespace ipoib
