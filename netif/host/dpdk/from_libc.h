// For a function that ipoibd defines in front of libc's: the one that it hides.
#pragma once

#include <dlfcn.h>

namespace ipoib::dpdk {

template <typename Function>
Function* from_libc(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace ipoib::dpdk
