// Asks whether the subnet manager answers now. The link's own tables cannot say, since what worked
// stays in use while it is silent. It is used on the control thread.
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

  struct Result {
    bool is_pending = false;
    // Nothing unless the last question has ended with an answer.
    std::optional<Duration> round_trip{};
  };
  Result result() const { return query_.is_pending() ? Result{true} : Result{false, round_trip_}; }

 private:
  SaClient::Query query_;
  TimePoint asked_at_{};
  std::optional<Duration> round_trip_;
};

}  // namespace ipoib
