// How this library takes the place of other libraries' functions.
#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>

#define INTERPOSED extern "C" [[gnu::visibility("default")]]

// The function that ours hides. The library is named, since RTLD_NEXT may find an old version.
#define REAL_IN(library, function)                                          \
  ([] {                                                                     \
    static void* const real = dlsym(dlopen(library, RTLD_LAZY), #function); \
    return reinterpret_cast<decltype(&(function))>(real);                   \
  }())
#define REAL(function) REAL_IN("libibverbs.so.1", function)

namespace ipoib::profile {

// Posting and polling are inline functions, which call through the context.
void interpose_work_requests(ibv_context& context);

}  // namespace ipoib::profile
