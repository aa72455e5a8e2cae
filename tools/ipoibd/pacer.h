// Whether a thread that has found nothing to do looks again or goes to sleep.
#pragma once

#include <sched.h>

#include "tools/ipoibd/options.h"

namespace ipoib {

class Pacer {
 public:
  // How long `adaptive` goes on looking after it last found work.
  static constexpr Duration kSpinTime = 50us;

  void note_work(TimePoint now) { spin_until_ = now + kSpinTime; }

  bool keeps_looking(PollMode mode, TimePoint now) const {
    if (mode == PollMode::kBusy) return true;
    if (mode == PollMode::kEvent || now >= spin_until_) return false;
    // The program that will give us the next packet may need this very core.
    ::sched_yield();
    return true;
  }

 private:
  TimePoint spin_until_{};
};

}  // namespace ipoib
