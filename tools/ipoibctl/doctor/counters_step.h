// The step that reads the port's own counters, and ours of calls that the adapter refused.
#pragma once

#include "datapath/base/time.h"
#include "tools/ipoibctl/ask.h"
#include "tools/ipoibctl/doctor/step.h"

namespace ipoib::doctor {

// Returns the daemon's reply to `stats`, after a pause.
using StatsReader = std::function<Json(Duration pause)>;

// Between two such replies.
uint64_t rise_of(const Json& before, const Json& after, std::string_view key);

// Lists those that are above zero. It fails only while the link's errors rise.
Finding check_counters(const StatsReader& read_stats);
// A failure, if they have risen between two replies to `stats`.
std::optional<Finding> find_link_errors(const Json& before, const Json& after);

}  // namespace ipoib::doctor
