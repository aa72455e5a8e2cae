// The module that holds the DPDK front, which is loaded only for --front dpdk.
#pragma once

#include "netif/host/dpdk/module.h"

namespace ipoib {

std::unique_ptr<Front> open_dpdk_front(const dpdk::EthdevConfig& config);

}  // namespace ipoib
