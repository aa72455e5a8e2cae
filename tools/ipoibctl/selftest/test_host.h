// One end of the self-test: a network namespace, and a daemon whose interface is there. Neither
// outlasts this process, even if it is killed. Failures throw Error.
#pragma once

#include <optional>
#include <vector>

#include "datapath/base/time.h"
#include "netif/host/tap/network_namespace.h"

namespace ipoib::selftest {

inline constexpr const char* kInterface = "selftest0";

// Gives this process and its children a /run of their own, so that the machine sees neither the
// namespaces' names nor the control sockets. Call it once, before any TestHost or thread.
void make_run_private();

class TestHost {
 public:
  static constexpr Duration kStopLimit = 3s;

  // The daemon stays in our namespace, where the adapter and the kernel's interfaces are.
  explicit TestHost(std::vector<std::string> daemon_options);
  TestHost(const TestHost&) = delete;
  TestHost& operator=(const TestHost&) = delete;
  ~TestHost() { stop(); }

  const NetworkNamespace& place() const { return place_; }
  // Packets that its kernel has dropped for a wrong IP, TCP or UDP checksum.
  uint64_t checksum_errors() const;

  // The first lines and the last, if there are many.
  std::vector<std::string> log() const;
  // As a shell gives it. Nothing while the daemon runs.
  std::optional<int> exit_status();
  // Kills a daemon that has not ended within kStopLimit. Returns its exit status.
  int stop();

 private:
  NetworkNamespace place_;
  FileDescriptor log_;
  pid_t daemon_ = 0;
  std::optional<int> exit_status_;
};

}  // namespace ipoib::selftest
