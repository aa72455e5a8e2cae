// What a link does for ipoibctl. In the daemon it runs on the main thread.
#pragma once

#include "datapath/hca/capture/recorder.h"
#include "tools/control/server.h"
#include "tools/ipoibd/reports.h"

namespace ipoib {

class Commands {
 public:
  Commands();
  Commands(const Commands&) = delete;
  Commands& operator=(const Commands&) = delete;

  // The link's port must not outlive it.
  capture::Recorder& recorder() { return recorder_; }

  // `catch_up` makes the link see all that the user has done with `ip` so far.
  void serve(const Subject& subject, std::function<void(TimePoint)> catch_up);
  // Call it at each change of status. Throws if the interface has a new name that we cannot listen
  // under.
  void follow_interface();
  // After this the subject is not touched. Clients stay connected until we are destroyed.
  void stop_listening();
  void note_shortage(TimePoint now) { server_.note_shortage(now); }

  int descriptor() const { return server_.descriptor(); }
  // Call it when descriptor() is readable, or the deadline has come.
  void poll(TimePoint now) { server_.poll(now); }
  TimePoint next_deadline() const { return server_.next_deadline(); }

 private:
  control::Answer execute(std::string_view command, bool may_change);
  std::optional<std::string> diagnose(std::string_view command, bool may_change, TimePoint now);
  void check_owner(std::string_view command) const;
  void check_right(bool may_change, std::string_view action) const;

  // A client may hold a lease on it.
  capture::Recorder recorder_;
  control::Server server_;
  std::optional<Subject> subject_;
  std::function<void(TimePoint)> catch_up_;
  // That of our children.
  control::Family family_{};
  SaProbe sm_probe_;
  TimePoint readers_may_probe_at_{};
};

}  // namespace ipoib
