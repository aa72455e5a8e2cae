// The commands that look at the daemons again and again. Failures throw Error.
#pragma once

#include <cstdint>

#include "datapath/base/time.h"
#include "tools/ipoibctl/selection.h"

namespace ipoib {

struct WatchRequest {
  Duration interval = 1s;
  // Of tables for `top`, and of events for `monitor`.
  uint64_t count = UINT64_MAX;
};

// With no name, they follow every interface, also those that come later.
void run_top(const Selection& selection, const WatchRequest& request, bool wants_json);
void run_monitor(const Selection& selection, const WatchRequest& request, bool wants_json);

}  // namespace ipoib
