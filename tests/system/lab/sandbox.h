// Keeps a test program apart from the machine, so that tests can run side by side and nothing
// outlasts one that crashes or is killed.
#pragma once

#include <sys/types.h>

#include <vector>

namespace ipoib::lab {

// The first call forks, and must come before any thread. The caller goes on as process 1 of new
// PID, mount and network namespaces, with its own /run/netns and /dev/shm. So the kernel ends all
// its descendants when it ends, daemons in the background too. Throws Error without root.
void enter_sandbox();

// The sandbox's other processes that have not ended.
std::vector<pid_t> living_descendants();

}  // namespace ipoib::lab
