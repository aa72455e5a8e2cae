// Where the driver's exceptions become DPDK's error numbers, and its log becomes DPDK's.
#pragma once

#include <cerrno>
#include <functional>

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib::dpdk {

// For a call whose documentation names an errno.
class Refusal : public Error {
 public:
  Refusal(int number, const std::string& message) : Error(message), error_number(number) {}

  int error_number;
};

// Returns 0, or else a negative errno. The reason is kept for take_error(), and is logged if a
// `device` is named.
int attempt(const char* device, const std::function<void()>& action);
// It is valid until this thread's next call.
const char* take_error();

// Call it before any link starts.
void log_to_dpdk();
// For a port's own threads, whose lines start with its name.
log::Sink named_sink(const std::string& device);

}  // namespace ipoib::dpdk
