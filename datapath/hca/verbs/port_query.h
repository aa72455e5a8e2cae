// Many queries about a port open a file or a socket, and so can fail for a reason that says nothing
// about the port.
#pragma once

#include <cerrno>

#include "datapath/base/error.h"
#include "datapath/hca/verbs/failed_calls.h"

namespace ipoib::verbs {

// Whether `query` returns 0. Throws Shortage if it fails for lack of descriptors or memory. A
// failure is counted if `call` names one of rdma-core's.
template <typename Query>
bool query_succeeds(Query query, const char* call = nullptr) {
  errno = 0;
  const int result = query();
  if (result == 0) return true;
  const int error = errno;
  if (call != nullptr) checked(call, result);
  if (is_shortage(error)) throw_system_error(error, "read the port's state");
  return false;
}

}  // namespace ipoib::verbs
