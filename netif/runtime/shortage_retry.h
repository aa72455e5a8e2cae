// When a thread tries again the work that failed for lack of descriptors or memory.
#pragma once

#include "datapath/base/error.h"
#include "datapath/base/log.h"
#include "datapath/base/time.h"

namespace ipoib {

class ShortageRetry {
 public:
  static constexpr Duration kPause = 100ms;
  static constexpr Duration kLogPause = 1min;

  void note(const Shortage& shortage, TimePoint now) {
    deadline_ = now + kPause;
    if (now < logged_until_) return;
    logged_until_ = now + kLogPause;
    log::warning("{}. The daemon keeps trying", shortage.what());
  }
  // Call it before each attempt.
  void clear() { deadline_ = kNever; }

  bool is_pending() const { return deadline_ != kNever; }
  TimePoint deadline() const { return deadline_; }

 private:
  TimePoint deadline_ = kNever;
  TimePoint logged_until_{};
};

}  // namespace ipoib
