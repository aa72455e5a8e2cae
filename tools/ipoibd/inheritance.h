// How ipoibctl tells a child's daemon what it inherits. These settings give way to the child's own
// file and options, also at a reload, so they cannot be on its command line.
#pragma once

namespace ipoib {

// Holds words like --mtu=1496 and --no-srq=yes, with spaces between them.
inline constexpr const char* kInheritedVariable = "IPOIB_INHERITED";

}  // namespace ipoib
