// What the daemon tells systemd: that it is ready, that it is alive, and how its link is. With no
// service manager, it does nothing.
#pragma once

#include "tools/ipoibd/broker.h"

namespace ipoib {

// A daemon in the background may have been started by some other service.
bool is_a_service(const Options& options);

class ServiceManager {
 public:
  // The daemon is ready once it has carrier, or at `ready_by` without.
  ServiceManager(const Options& options, const Broker& broker, TimePoint ready_by);

  TimePoint next_deadline(bool has_carrier) const {
    if (!is_listening_) return kNever;
    return has_carrier != had_carrier_ ? kAtOnce : std::min(report_at_, ready_by_);
  }
  // Call it at that deadline. It also feeds the watchdog. The reason is empty if there is carrier.
  void report(const std::string& why_no_carrier, TimePoint now);

  // `systemctl status` shows it after the link's state, until the next one. It may be empty.
  void set_complaint(std::string complaint);
  void note_stopping();

 private:
  // False if a shortage kept it from being sent.
  bool notify(std::string message) const;

  const Broker& broker_;
  bool is_listening_;
  Duration period_;
  // kNever once we have said so.
  TimePoint ready_by_;
  TimePoint report_at_ = kAtOnce;
  bool had_carrier_ = false;
  std::string complaint_;
};

}  // namespace ipoib
