// Time as protocol code sees it: always a parameter, never read from a clock.
#pragma once

#include <algorithm>
#include <chrono>

namespace ipoib {

using namespace std::chrono_literals;

using Duration = std::chrono::nanoseconds;
using TimePoint = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr TimePoint kNever = TimePoint::max();
inline constexpr TimePoint kAtOnce{};

// The earliest moment at which a table needs to look at its entries again.
class Timer {
 public:
  void schedule(TimePoint when) { deadline_ = std::min(deadline_, when); }
  TimePoint deadline() const { return deadline_; }

  // True once for each setting.
  bool fire(TimePoint now) {
    if (now < deadline_) return false;
    deadline_ = kNever;
    return true;
  }

 private:
  TimePoint deadline_ = kNever;
};

// The pause before the attempt that follows `failures` failures in a row.
constexpr Duration backoff(unsigned failures, Duration first, Duration longest) {
  Duration pause = first;
  for (unsigned step = 1; step < failures && pause < longest; ++step) pause *= 2;
  return std::min(pause, longest);
}

// InfiniBand writes a timeout as the exponent in 4.096 us * 2^code.
constexpr Duration decode_timeout(unsigned code) { return 4096ns * (1LL << (code & 31U)); }

}  // namespace ipoib
