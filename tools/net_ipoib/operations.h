// DPDK's table of what a port can do, over EthdevPort.
#pragma once

#include <ethdev_driver.h>

namespace ipoib::dpdk {

const eth_dev_ops& operations();

}  // namespace ipoib::dpdk
