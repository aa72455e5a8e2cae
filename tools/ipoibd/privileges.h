// The capabilities that a daemon keeps.
#pragma once

#include "tools/ipoibd/options.h"

namespace ipoib {

// Gives up for good each capability that these options have no use for. Capabilities belong to a
// thread, so call it before any other starts: set-up needs none that running does not.
void drop_privileges(const Options& options);

}  // namespace ipoib
