// The clock, for the code that runs the engine. The engine itself is told the time.
#pragma once

#include "datapath/base/time.h"

namespace ipoib {

inline TimePoint clock_now() { return std::chrono::steady_clock::now(); }

}  // namespace ipoib
