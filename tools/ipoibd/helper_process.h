// The privileged helper as a child process. It parses no packet, and ends when the daemon does.
#pragma once

#include "netif/host/tap/network_namespace.h"
#include "tools/ipoibd/broker.h"

namespace ipoib {

class HelperProcess {
 public:
  // How long the daemon waits for the helper to end, before its own end kills it.
  static constexpr Duration kExitLimit = 5s;

  // Forks, so call it before any thread starts. The interface is made in `place`.
  HelperProcess(const CommandLine& command_line, const Options& options,
                const NetworkNamespace& place);
  HelperProcess(const HelperProcess&) = delete;
  HelperProcess& operator=(const HelperProcess&) = delete;
  // Returns once it has ended, and so has let go of the interface.
  ~HelperProcess();

  const helper::Channels& tap() const { return *tap_; }
  const Broker& broker() const { return *broker_; }

 private:
  std::optional<helper::Channels> tap_;
  std::optional<Broker> broker_;
  pid_t id_ = 0;
};

}  // namespace ipoib
