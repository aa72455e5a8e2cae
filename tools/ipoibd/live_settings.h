// What `ipoibctl set` can change under traffic.
#pragma once

#include "tools/ipoibd/reports.h"

namespace ipoib {

// Throws Error, having changed nothing, if the daemon cannot take it.
void change_setting(const Subject& subject, std::string_view setting, std::string_view value);

// The options that would start the daemon as it is now, with what `ip link` has done to its MTU.
Options live_options(const Subject& subject);

}  // namespace ipoib
