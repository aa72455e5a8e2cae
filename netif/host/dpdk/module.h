// All that ipoibd knows of the module that holds the DPDK front. The two exchange C++ objects, so
// they must be of one version.
#pragma once

#include "datapath/base/log.h"
#include "netif/host/front.h"

namespace ipoib::dpdk {

struct EthdevConfig {
  FrontConfig front;
  uint64_t namespace_inode = 0;
  // Empty if `eal` names the device.
  std::string vdev;
  std::string eal;
  // With none, the port's own.
  std::optional<size_t> client_mtu;
};

struct Module {
  static constexpr const char* kFile = "front-dpdk.so";
  static constexpr const char* kSymbol = "ipoib_dpdk_module";

  // The first member in every version.
  const char* version;
  // Once a process. The module has a log of its own, which it sends to `sink`.
  std::unique_ptr<Front> (*open)(const EthdevConfig& config, log::Sink sink);
};

}  // namespace ipoib::dpdk
