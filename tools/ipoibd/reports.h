// What the daemon tells ipoibctl, as JSON. Scripts rely on the keys, so they never change.
//
// The link's threads only copy values. The main thread turns them into text.
#pragma once

#include "datapath/hca/verbs/port_counters.h"
#include "netif/runtime/driver.h"
#include "tools/ipoibd/options.h"
#include "tools/ipoibd/sa_probe.h"

namespace ipoib {

struct Subject {
  // As they stand now, with what `ipoibctl set` has changed.
  Options& options;
  const LinkConfig& config;
  const LinkStatus& status;
  Driver& driver;
  Front& front;
  const verbs::PortCounters& port_counters;
  // It belongs to a DPDK program, and not to a daemon.
  bool is_programs_port = false;
};

// Nothing if there is no report of that name.
std::optional<std::string> make_report(std::string_view name, const Subject& subject);

// What a child's daemon is started with. Throws Error if the link can have none.
std::string make_lineage_report(const Subject& subject, std::string_view family);
std::string make_sm_report(SaProbe::Result probe);
// Starts the path query or connection that a packet to the peer would, and says how far they have
// come. Throws Error with no carrier.
std::string reach_peer(const Subject& subject, const IpAddress& peer, TimePoint now);

}  // namespace ipoib
