// The capabilities that the daemon and its helper keep.
#pragma once

#include <sys/capability.h>

#include <set>

#include "tools/ipoibd/options.h"

namespace ipoib {

using Capabilities = std::set<cap_value_t>;

Capabilities daemon_capabilities(const Options& options);
Capabilities helper_capabilities();

// Drops all others for good. They belong to a thread, so call it before any other starts.
void keep_only(const Capabilities& kept);

}  // namespace ipoib
