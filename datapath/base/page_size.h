// The size of a page of memory: 4 KiB on x86, and up to 64 KiB on aarch64 and POWER.
#pragma once

#include <unistd.h>

#include <cstddef>

namespace ipoib {

inline size_t page_size() { return static_cast<size_t>(::sysconf(_SC_PAGESIZE)); }

}  // namespace ipoib
