// The host side that the options name.
#pragma once

#include "netif/host/tap/tap_port.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

FrontConfig front_config(const Options& options, const PortInfo& port);

std::unique_ptr<Front> open_front(const Options& options, const PortInfo& port,
                                  const NetworkNamespace& place, std::optional<KeptTap> kept);

}  // namespace ipoib
