// The step that reads the port's own counters, and ours of calls that the adapter refused.
#pragma once

#include "tools/ipoibctl/ask.h"
#include "tools/ipoibctl/doctor/step.h"

namespace ipoib::doctor {

// Lists those that are above zero. It fails only while the link's errors rise.
Finding check_counters(const std::string& name);
// A failure, if they have risen between two replies to `stats`.
std::optional<Finding> find_link_errors(const Json& before, const Json& after);

}  // namespace ipoib::doctor
