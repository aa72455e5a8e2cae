// Asks whether the subnet manager answers now. The link's own tables cannot say, since what worked
// stays in use while it is silent.
#pragma once

#include "cm/control_plane.h"

namespace ipoib {

class SaProbe {
 public:
  // Does nothing while a question is open, or until `pause` after the last one was asked.
  void start(ControlPlane& control, Duration pause, TimePoint now) {
    if (query_.is_pending() || now < asked_at_ + pause) return;
    asked_at_ = now;
    const PortInfo& port = control.port().info;
    // Any reply will do, also one that knows no path.
    query_ = control.sa().ask(path_query(port.gid, port.gid, port.first_pkey, 0),
                              [this](const auto& reply, TimePoint then) {
                                round_trip_ =
                                    reply ? std::optional(then - asked_at_) : std::nullopt;
                              });
  }
  // Call it before the control plane is destroyed.
  void cancel() { query_ = {}; }

  bool is_pending() const { return query_.is_pending(); }
  // Of the last question that has ended. Nothing if that had no answer.
  std::optional<Duration> round_trip() const { return round_trip_; }

 private:
  SaClient::Query query_;
  TimePoint asked_at_{};
  std::optional<Duration> round_trip_;
};

}  // namespace ipoib
