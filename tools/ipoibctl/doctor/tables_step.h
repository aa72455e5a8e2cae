// The step that compares each of a daemon's tables with its limit.
#pragma once

#include "tools/ipoibctl/ask.h"
#include "tools/ipoibctl/doctor/step.h"

namespace ipoib::doctor {

// `tables` has a row for each, with `table`, `used` and `limit`. It fails for a full table that
// refuses new entries. A full one whose oldest entry makes way is only named.
Finding check_tables(const Json& tables);

}  // namespace ipoib::doctor
