// Tells when a daemon has stopped sending heartbeats. It counts its own looks and not the time, so
// a helper that was itself held up, or a machine that was paused, does not blame the daemon.
#pragma once

#include "netif/host/front.h"

namespace ipoib::helper {

class HeartbeatWatch {
 public:
  static constexpr unsigned kMostMissed = 6;

  void set_enabled(bool is_enabled, TimePoint now) {
    if (is_enabled == (look_at_ != kNever)) return;
    look_at_ = is_enabled ? now + Front::kHeartbeatPeriod : kNever;
    missed_ = 0;
  }
  void note_heartbeat() { missed_ = 0; }

  // True once, when the daemon becomes silent.
  bool poll(TimePoint now) {
    if (now < look_at_) return false;
    look_at_ = now + Front::kHeartbeatPeriod;
    return !is_silent() && ++missed_ == kMostMissed;
  }
  TimePoint next_deadline() const { return look_at_; }
  bool is_silent() const { return missed_ == kMostMissed; }

 private:
  TimePoint look_at_ = kNever;
  unsigned missed_ = 0;
};

}  // namespace ipoib::helper
