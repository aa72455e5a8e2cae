// What the doctor asks the kernel about interfaces and routes. Any user may ask. Failures throw
// Error.
#pragma once

#include "tools/ipoibctl/doctor/route_step.h"

namespace ipoib::doctor {

// In order of name.
HostLinks read_host_links();
// For the interface that has the addresses: the last of HostLinks::stack_of().
RouteFacts read_route_facts(const HostLink& top, const IpAddress& peer);

}  // namespace ipoib::doctor
