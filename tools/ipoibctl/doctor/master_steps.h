// The steps that judge a bond or a bridge, and an interface's place in one.
#pragma once

#include "tools/ipoibctl/doctor/host_links.h"
#include "tools/ipoibctl/doctor/step.h"

namespace ipoib::doctor {

// Of the bond or the bridge itself.
inline std::string_view step_for(const HostLink& master) {
  return master.is_bond() ? "bond" : "bridge";
}
Finding check_master(const HostLinks& links, const HostLink& master);
// Whether each master above the link would pass its traffic.
Finding check_membership(const HostLinks& links, const HostLink& link);
// A failure, if a master above the link sends longer packets than the device below it takes.
std::optional<Finding> find_mtu_mismatch(const HostLinks& links, const HostLink& link);

std::string set_mtu_command(const HostLink& link, size_t mtu);

}  // namespace ipoib::doctor
