// The daemon's main thread: signals, systemd, reloads and the control socket. The link has threads
// of its own.
#pragma once

#include "netif/runtime/shortage_retry.h"
#include "tools/ipoibd/background.h"
#include "tools/ipoibd/commands.h"
#include "tools/ipoibd/descriptor_store.h"
#include "tools/ipoibd/memory_reserve.h"
#include "tools/ipoibd/mtu_ownership.h"
#include "tools/ipoibd/service_manager.h"

namespace ipoib {

// Blocks the signals that stop or reload the daemon, and returns a descriptor that hears them. Call
// it before any thread starts.
FileDescriptor catch_signals(const CommandLine& command_line);

class Daemon {
 public:
  // How long `ipoibctl up` and systemd wait. By then a silent subnet manager has been given up on.
  static constexpr Duration kCarrierWait = 5s;

  // Leaves nothing behind if it throws.
  Daemon(CommandLine command_line, const Options& options, const NetworkNamespace& place,
         const Privileges& privileges, Commands& commands, FileDescriptor signals);
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  // The socket goes first, while the interface's name is still ours.
  ~Daemon() { commands_.stop_listening(); }

  // Returns once it has been stopped. If the interface is lost, it leaves the fabric and throws.
  void run(StartReport& report);

 private:
  Subject subject() { return {options_, config_, status_, driver_, *front_, port_counters_}; }
  Duration carrier_wait() const { return command_line_.skips_carrier_wait ? 0s : kCarrierWait; }
  void catch_up(TimePoint now);
  void follow_link(TimePoint now);
  TimePoint heartbeat_deadline() const { return status_.is_bonded ? heartbeat_at_ : kNever; }
  void send_heartbeat(TimePoint now);
  std::string why_no_carrier();
  void report_start(StartReport& report, TimePoint now);
  void take_signal(TimePoint now);
  void reload_file();

  CommandLine command_line_;
  Options options_;
  const Broker& broker_;
  Commands& commands_;
  FileDescriptor signals_;
  ServiceManager service_;
  DescriptorStore store_;
  // Taken before anything can fail, so that a start which fails drops its carrier.
  std::optional<KeptTap> kept_;
  MtuTakeover mtu_;
  LinkConfig config_;
  Port port_;
  verbs::PortCounters port_counters_;
  std::unique_ptr<Front> front_;
  Driver driver_;
  LinkStatus status_;
  Poller poller_;

  TimePoint report_due_at_ = kNever;
  TimePoint heartbeat_at_ = kAtOnce;
  ShortageRetry retry_;
  bool is_reload_due_ = false;
  // systemd stops and restarts us with the same signal.
  bool may_be_restarting_ = false;
};

}  // namespace ipoib
