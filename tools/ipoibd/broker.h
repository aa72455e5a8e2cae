// What the daemon needs of the host beside its TAP: systemd, syslog, its configuration file, and
// the kernel's own IPoIB interfaces. A confined daemon asks the helper, which runs the same code.
#pragma once

#include <mutex>

#include "datapath/hca/verbs/kernel_interfaces.h"
#include "netif/host/tap/helper_protocol.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

namespace broker {

// Descriptors for systemd's store may come with it.
struct Notify {
  std::string text;
  friend auto fields(Notify& m) { return std::tie(m.text); }
};
struct AwaitServiceManager {};
struct ReadConfig {};
struct FindKernelInterfaces {
  uint64_t port_guid = 0;
  friend auto fields(FindKernelInterfaces& m) { return std::tie(m.port_guid); }
};
struct OpenLinkNotices {};

using Request =
    std::variant<Notify, AwaitServiceManager, ReadConfig, FindKernelInterfaces, OpenLinkNotices>;

// One process's ends.
struct Channels {
  MessageSocket requests;
  // Each message is a syslog priority in one byte, and a line.
  MessageSocket log;
};

// Carries out requests, in the helper or in a daemon that has none.
class Server {
 public:
  static constexpr size_t kLongestLogLine = 2048;

  // systemd is told that `daemon` speaks.
  Server(std::optional<std::string> config_file, pid_t daemon);

  // Replaces the datagram's descriptors with the reply's. Throws Error.
  helper::Success handle(const Request& request, std::vector<FileDescriptor>& descriptors) const;
  static void write_log(int priority, std::string_view line);

  // Each returns once the daemon has closed its end.
  void serve_requests(const MessageSocket& socket) const;
  static void serve_log(const MessageSocket& socket);

 private:
  void notify(const std::string& text, const std::vector<FileDescriptor>& descriptors) const;

  std::optional<std::string> config_file_;
  pid_t daemon_;
  // sd_notify() opens one for each message, so a lack of descriptors would starve the watchdog.
  FileDescriptor notify_socket_;
};

}  // namespace broker

// The daemon's end. Each call waits, so no packet thread makes one. All but log() throw Error.
class Broker {
 public:
  explicit Broker(broker::Channels helper) : helper_(std::move(helper)) {}
  // For a daemon with no helper.
  explicit Broker(const CommandLine& command_line);

  // As sd_notify(3).
  void notify(std::string text, std::span<const int> descriptors = {}) const;
  // Returns once systemd has acted on all that it was sent, or after 5 s.
  void await_service_manager() const { call(broker::AwaitServiceManager{}); }
  std::string read_config() const { return call(broker::ReadConfig{}).text; }
  verbs::KernelAccess kernel_access() const;
  // To syslog.
  void log(int priority, std::string_view line) const;

 private:
  helper::Success call(broker::Request request, std::span<const int> descriptors = {},
                       std::vector<FileDescriptor>* received = nullptr) const;

  std::optional<broker::Channels> helper_;
  std::optional<broker::Server> local_;
  // The main thread and the adapters' workers take turns on the request channel.
  mutable std::mutex mutex_;
};

}  // namespace ipoib
