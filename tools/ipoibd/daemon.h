// One interface's parts, and the loop that runs them on one thread.
#pragma once

#include "netif/tap/tap_port.h"
#include "tools/control/server.h"
#include "tools/ipoibd/background.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

// Blocks the signals that stop the daemon, and returns a descriptor that hears them. Call it
// before any thread starts.
FileDescriptor catch_stop_signals();

class Daemon {
 public:
  // How long `ipoibctl up` waits. By then a silent subnet manager has been given up on.
  static constexpr Duration kCarrierWait = 5s;

  // Leaves nothing behind if it throws.
  Daemon(const Options& options, const NetworkNamespace& place, FileDescriptor signals);
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  // The socket goes first, while the interface's name is still ours.
  ~Daemon() { server_.stop_listening(); }

  // Returns once it has been stopped. If the interface is lost, it leaves the fabric and throws.
  void run(StartReport& report);

 private:
  enum class Source : uint64_t { kAdapter, kFrames, kNotices, kControl, kSignals };

  void follow_interface(TimePoint now);
  void report_start(StartReport& report, TimePoint now);
  Duration idle(TimePoint now);
  void handle(const epoll_event& event, TimePoint now);
  std::string obey(std::string_view command, bool may_change);

  const Options& options_;
  LinkConfig config_;
  // Destroyed last, so that `ipoibctl down` returns when the rest is gone.
  control::Server server_;
  FileDescriptor signals_;
  std::unique_ptr<Adapter> adapter_;
  TapPort tap_;
  Link link_;
  Poller poller_;

  TimePoint report_due_at_ = kNever;
  TimePoint spin_until_{};
  std::optional<Error> loss_;
};

}  // namespace ipoib
