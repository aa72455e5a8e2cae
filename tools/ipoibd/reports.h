// What the daemon tells ipoibctl, as JSON. Scripts rely on the keys, so they never change.
#pragma once

#include "netif/tap/tap_port.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

struct Subject {
  const Options& options;
  const LinkConfig& config;
  const Link& link;
  TapPort& tap;
};

// Nothing if there is no report of that name.
std::optional<std::string> make_report(std::string_view name, const Subject& subject);

}  // namespace ipoib
