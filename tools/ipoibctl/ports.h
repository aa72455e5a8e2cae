// The report of `ipoibctl ports`.
#pragma once

#include "datapath/hca/verbs/ports.h"
#include "tools/ipoibctl/ask.h"

namespace ipoib {

inline Json port_row(const verbs::PortDescription& port) {
  return {{"hca", port.name()},
          {"state", port.state},
          {"physical_state", port.physical_state},
          {"rate_gbps", port.rate},
          {"base_lid", raw(port.lid)},
          {"lmc", port.lmc},
          {"sm_lid", raw(port.sm_lid)},
          {"port_guid", to_string(port.guid)},
          {"link_layer", port.link_layer},
          {"mtu", port.mtu}};
}

}  // namespace ipoib
