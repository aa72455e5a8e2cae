// `ipoibctl metrics`: the reports in Prometheus's text format, version 0.0.4.
#pragma once

#include "tools/ipoibctl/selection.h"

namespace ipoib {

// Throws Error afterwards if a daemon did not answer.
void print_metrics(const Selection& selection);

}  // namespace ipoib
