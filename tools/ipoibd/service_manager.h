// What the daemon tells systemd: that it is ready, that it is alive, and how its link is. With no
// service manager, it does nothing.
#pragma once

#include "datapath/base/file_descriptor.h"
#include "netif/link.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

// A daemon in the background may have been started by some other service.
bool is_a_service(const Options& options);

class ServiceManager {
 public:
  // The daemon is ready once it has carrier, or at `ready_by` without.
  ServiceManager(const Options& options, TimePoint ready_by);

  // Call it once a turn, so that the watchdog notices a loop that has stopped.
  void poll(const Link& link, TimePoint now) {
    if (now >= next_deadline(link)) report(link, now);
  }
  TimePoint next_deadline(const Link& link) const {
    if (!is_listening_) return kNever;
    return link.has_carrier() != had_carrier_ ? kAtOnce : std::min(report_at_, ready_by_);
  }

  // `systemctl status` shows it after the link's state, until the next one. It may be empty.
  void set_complaint(std::string complaint);
  void note_stopping();

 private:
  void report(const Link& link, TimePoint now);
  bool notify(std::string_view message) const;

  // sd_notify() opens one for each message, so a lack of descriptors would starve the watchdog.
  FileDescriptor socket_;
  bool is_listening_;
  Duration period_;
  // kNever once we have said so.
  TimePoint ready_by_;
  TimePoint report_at_ = kAtOnce;
  bool had_carrier_ = false;
  std::string complaint_;
};

}  // namespace ipoib
