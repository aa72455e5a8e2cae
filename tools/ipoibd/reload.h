// Bringing a running daemon in line with its configuration file.
#pragma once

#include "tools/ipoibd/reports.h"

namespace ipoib {

// Takes all of `wanted`, or else throws Error and changes nothing. After a Shortage, call it again.
void reload(const Subject& subject, const Options& wanted);

}  // namespace ipoib
