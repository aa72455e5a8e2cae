// Keeps `new` from failing while memory is short. The engine's tables allocate as peers come and
// go, and an exception in the middle of such a change would leave them at odds with each other.
//
// While a MemoryReserve lives, an allocation that fails in any thread draws on memory that was set
// aside. Once that is spent, the thread waits for memory. Only a signal to stop ends the wait, and
// with it the process. A process has one at a time, and its main thread makes it.
#pragma once

#include <cstddef>

#include "datapath/base/time.h"

namespace ipoib {

class MemoryReserve {
 public:
  static constexpr size_t kSize = size_t{2} << 20U;

  MemoryReserve();
  MemoryReserve(const MemoryReserve&) = delete;
  MemoryReserve& operator=(const MemoryReserve&) = delete;
  ~MemoryReserve();

  // A signal to stop has been read, and so is no longer pending.
  static void note_stopping();

  // Call it now and then. It sets aside again what was drawn, as far as there is memory.
  void refill(TimePoint now) {
    if (now >= refill_at_) refill_now(now);
  }

 private:
  void refill_now(TimePoint now);

  TimePoint refill_at_ = kAtOnce;
};

}  // namespace ipoib
