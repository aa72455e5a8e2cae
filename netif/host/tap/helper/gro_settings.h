// What the administrator has set on an interface that bears on GRO.
#pragma once

#include "netif/host/gro_policy.h"
#include "netif/host/tap/interface_info.h"

namespace ipoib {

// `socket` is any socket of the interface's namespace. Throws Error.
GroPolicy read_gro_policy(int socket, const InterfaceInfo& interface);

}  // namespace ipoib
