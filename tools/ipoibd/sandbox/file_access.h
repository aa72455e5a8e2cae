// Keeps the host's files from the daemon: by Landlock, or on a kernel without it, by a root
// directory that holds nothing else. The system call filter denies the calls on paths that Landlock
// does not judge, such as chmod, truncate and connect.
#pragma once

#include <string>
#include <vector>

namespace ipoib {

struct AllowedDirectory {
  enum class Use { kRead, kDevices, kSockets, kSharedFiles, kRemoveEmpty };

  // It need not exist.
  std::string path;
  Use use;
};

// For the calling thread and those that it starts, so call it before any other starts. False if the
// kernel has no Landlock and the process lacks CAP_SYS_ADMIN.
[[nodiscard]] bool restrict_files(const std::vector<AllowedDirectory>& allowed);

}  // namespace ipoib
