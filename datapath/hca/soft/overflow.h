// Frames for a receiver that is more than a lane behind. An adapter would have placed them in its
// receive buffers by now, so their sends are complete, and they wait here in private memory.
#pragma once

#include "datapath/base/mapping.h"
#include "datapath/hca/soft/shm/lane.h"
#include "datapath/hca/soft/train.h"

namespace ipoib::soft {

class Overflow final : public NonMovable {
 public:
  static constexpr size_t kCapacity = size_t{8} * 1024 * 1024;

  // For whoever sits there now. Throws if there is no memory.
  Overflow(Medium& medium, SeatIndex to);
  // What is left counts as discarded.
  ~Overflow() override;

  SeatIndex seat() const { return to_; }
  bool empty() const { return reader_.tail() == writer_.head(); }
  size_t datagrams() const { return datagrams_; }

  // Empty if the frame does not fit.
  MutableBytes reserve(size_t size);
  void commit(size_t datagrams);
  // Moves what fits into the lane, and returns how many datagrams that was.
  size_t drain();

 private:
  Bytes front() { return reader_.peek(writer_.head(), writer_.origin()); }

  Medium& medium_;
  SeatIndex to_;
  uint64_t incarnation_;
  Mapping memory_ = Mapping::anonymous(kCapacity);
  LaneWriter writer_{memory_.bytes()};
  LaneReader reader_{memory_.bytes()};
  FrameReader frames_;
  size_t datagrams_ = 0;
};

}  // namespace ipoib::soft
