// The port that the command line asks for.
#pragma once

#include "netif/host/tap/network_namespace.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

// `place` is where the interface will be. Each adapter opened here feeds `ipoibctl capture`.
Port open_adapter(const Options& options, const NetworkNamespace& place);

}  // namespace ipoib
