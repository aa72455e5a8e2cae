// Counts the calls to rdma-core that fail, in the whole process. Any thread may use it, and it
// takes no lock. An answer that we expect, such as "nothing to read", is no failure.
#pragma once

#include <cstdint>

namespace ipoib::verbs {

// Logs each pair of `call` and `error` the first time. `call` is a literal.
void count_failure(const char* call, int error);
// For a failure that its caller reports.
void count_reported_failure();
// Takes what a call has returned, counts it unless that is 0, and gives 0 or an errno.
int checked(const char* call, int result);

uint64_t failed_calls();

}  // namespace ipoib::verbs
