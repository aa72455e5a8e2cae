// ipoibd's command line.
#pragma once

#include "tools/ipoibd/options.h"

namespace ipoib {

// Nothing if it has printed the help or the version instead. Throws Error for bad usage.
std::optional<CommandLine> parse_arguments(int count, const char* const* arguments);

}  // namespace ipoib
