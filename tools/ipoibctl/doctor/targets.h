// Which interfaces the doctor examines, given a name, a peer's address, or neither.
#pragma once

#include "tools/ipoibctl/doctor/route_step.h"

namespace ipoib::doctor {

struct Target {
  enum class Kind {
    kMachine,
    // An interface that has a daemon.
    kServed,
    // One that could have a daemon, and has none.
    kUnserved,
    // A bond or a bridge. It comes before the interfaces under it.
    kMaster,
    // There is nothing to examine, and `finding` says why, as the step `step`.
    kExplained,
  };

  Kind kind;
  // Empty for the machine.
  std::optional<std::string> name{};
  std::string_view step{};
  Finding finding{};
};

using Targets = std::vector<Target>;

// `served` are the names that have a daemon. A DPDK port is not among the links.
Targets all_targets(const HostLinks& links, const std::vector<std::string>& served);
Targets targets_named(const HostLinks& links, const std::vector<std::string>& served,
                      const std::string& name);
Targets targets_towards(const HostLinks& links, const std::vector<std::string>& served,
                        const IpAddress& peer, const KernelRoute& route);

}  // namespace ipoib::doctor
