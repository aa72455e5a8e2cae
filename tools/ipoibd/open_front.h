// The port and the host side that the options name.
#pragma once

#include "netif/host/tap/tap_port.h"
#include "netif/runtime/open_port.h"
#include "tools/ipoibd/privileges.h"

namespace ipoib {

// `place` is where the interface will be.
PortChoice port_choice(const Options& options, const NetworkNamespace& place);
Guid soft_guid(const Options& options, const NetworkNamespace& place);

// The first has no MAC. `home_label` is the namespace_label() of the daemon's own namespace.
FrontConfig front_config(const Options& options);
FrontConfig front_config(const Options& options, const PortInfo& port,
                         const std::string& home_label);

std::unique_ptr<Front> open_front(const Options& options, const PortInfo& port,
                                  const NetworkNamespace& place, const Privileges& privileges,
                                  std::optional<KeptTap> kept);

}  // namespace ipoib
