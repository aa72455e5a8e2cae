// For behaviour of the kernel's that no call reveals.
#pragma once

#include <sys/utsname.h>

#include <cstring>

namespace ipoib {

inline bool is_linux_at_least(const char* release) {
  utsname system{};
  return ::uname(&system) == 0 && ::strverscmp(system.release, release) >= 0;
}

}  // namespace ipoib
