// The parts of the self-test's report that describe the machine, and the report as text.
#pragma once

#include "datapath/base/time.h"
#include "tools/ipoibctl/ask.h"

namespace ipoib::selftest {

// `ipoibd`, `kernel`, `port`, `adapter` and `limits`. The last three are null for a soft fabric,
// and as far as the port cannot be read. An empty `hca` is the default port.
Json describe_machine(const std::string& hca, TimePoint deadline);
// All but the steps, which were printed as they were taken.
std::string details_text(const Json& report);

}  // namespace ipoib::selftest
