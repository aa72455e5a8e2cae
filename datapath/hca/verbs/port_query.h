// Many queries about a port open a file or a socket, and so can fail for a reason that says nothing
// about the port.
#pragma once

#include <cerrno>

#include "datapath/base/error.h"

namespace ipoib::verbs {

// Whether `query` returns 0. Throws Shortage if it fails for lack of descriptors or memory.
template <typename Query>
bool query_succeeds(Query query) {
  errno = 0;
  if (query() == 0) return true;
  if (is_shortage(errno)) throw_system_error(errno, "read the port's state");
  return false;
}

}  // namespace ipoib::verbs
