// A port's options, from the text after its name in --vdev.
#pragma once

#include "tools/ipoibd/options.h"

namespace ipoib::dpdk {

// Throws Error, which names the argument at fault.
Options parse_devargs(const std::string& device, const char* arguments);

}  // namespace ipoib::dpdk
