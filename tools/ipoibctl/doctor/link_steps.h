// The steps for an interface that has a daemon.
#pragma once

#include "tools/ipoibctl/doctor/host_links.h"
#include "tools/ipoibctl/doctor/step.h"

namespace ipoib::doctor {

// With `judges_masters`, each bond or bridge above the interface gets a step of its own.
Steps link_steps(const HostLinks& links, const std::string& name,
                 const std::optional<IpAddress>& peer, bool judges_masters);

}  // namespace ipoib::doctor
