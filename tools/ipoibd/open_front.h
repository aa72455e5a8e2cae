// The host side that the options name.
#pragma once

#include "netif/front.h"
#include "netif/tap/network_namespace.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

std::unique_ptr<Front> open_front(const Options& options, const PortInfo& port,
                                  const NetworkNamespace& place);

}  // namespace ipoib
