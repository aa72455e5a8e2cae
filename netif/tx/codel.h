// Tells the senders of a standing queue to slow down, by CoDel (RFC 8289) for each flow (RFC 8290).
#pragma once

#include <vector>

#include "netif/message/next_hop.h"

namespace ipoib {

class Codel {
 public:
  static constexpr Duration kTarget = 5ms;
  static constexpr Duration kInterval = 100ms;
  // A flow loses at most one packet in so many. With segments of 64 KiB, a few flows keep a queue
  // above the target at their smallest windows, and more drops would only bring timeouts.
  static constexpr uint32_t kPacketsPerDrop = 128;
  // Flows that fall in one place share their state.
  static constexpr size_t kPlaces = 4096;

  enum class Verdict { kPass, kMarked, kDrop };

  // Where the host makes its senders wait, they need no drop to slow them.
  explicit Codel(bool may_drop) : may_drop_(may_drop) {}

  // If so, a packet that has not waited needs no verdict.
  bool is_quiet(TimePoint now) const { return now >= quiet_at_; }
  // For an IP packet that is about to leave. One that is ECN-capable gets a mark, not a drop.
  Verdict judge(const Packet& packet, Duration delay, TimePoint now) {
    if (delay < kTarget && is_quiet(now)) return Verdict::kPass;
    return judge_closely(packet, delay, now);
  }

 private:
  struct State {
    // When the flow's last packet left, if that was above the target.
    TimePoint late_at{};
    TimePoint signal_at{};
    TimePoint signalled_at{};
    // Signals in this episode, and how many it started with.
    uint16_t count = 0;
    uint16_t first_count = 0;
    uint16_t passed = 0;
    bool is_signalling = false;
  };

  Verdict judge_closely(const Packet& packet, Duration delay, TimePoint now);
  static void schedule_next_signal(State& state, TimePoint now);

  bool may_drop_;
  // By then no flow's state says that it is above the target.
  TimePoint quiet_at_{};
  std::vector<State> states_ = std::vector<State>(kPlaces);
};

}  // namespace ipoib
