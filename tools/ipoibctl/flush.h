// `ipoibctl neigh flush`.
#pragma once

#include <optional>
#include <string>

namespace ipoib {

// Flushes the daemon's neighbours and paths, and then the kernel's entries for the interface. With
// no name, of every interface. Throws Error.
void flush_neighbours(const std::optional<std::string>& name);

}  // namespace ipoib
