// What the daemon tells ipoibctl, as JSON. Scripts rely on the keys, so they never change.
#pragma once

#include "netif/front.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

struct Subject {
  // As they stand now, with what `ipoibctl set` has changed.
  Options& options;
  const LinkConfig& config;
  Link& link;
  Front& front;
};

// Nothing if there is no report of that name.
std::optional<std::string> make_report(std::string_view name, const Subject& subject);

}  // namespace ipoib
