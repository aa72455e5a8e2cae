// What `top` shows: the rates between two looks at the daemons.
#pragma once

#include <map>

#include "datapath/base/time.h"
#include "tools/ipoibctl/targets.h"

namespace ipoib {

// All its reports are null if the daemon did not answer.
struct Sample {
  Json show;
  Json stats;
  Json peers;
  TimePoint taken_at;
};

using Samples = std::map<Target, Sample>;

Samples take_samples(const Selection& selection);

// What `ipoibctl --json top` prints. Rates are null until one daemon has given two samples.
Json rates_between(const Samples& now, Samples before);

}  // namespace ipoib
