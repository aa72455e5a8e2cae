// Opens a path for data that other users must not read, whatever they have put at that path.
#pragma once

#include <string>

namespace ipoib {

// Returns a descriptor to write to, which the caller closes. A regular file is always a new one,
// with mode 0600. A symbolic link, a FIFO or a device is used only if it is root's or this user's.
// Throws Error.
int open_private_file(const std::string& path);

}  // namespace ipoib
