// `ipoibctl capture`, which takes frames from the daemon's rings and writes them as pcap.
#pragma once

#include <cstdint>
#include <string>

#include "datapath/hca/capture/ring.h"

namespace ipoib {

struct CaptureRequest {
  // "-" is standard output.
  std::string file;
  uint64_t count = UINT64_MAX;
  uint32_t snap_length = capture::kLongestFrame;
};

// Returns at the count, at SIGINT or SIGTERM, or when the daemon ends. Throws Error.
void run_capture(const std::string& name, const CaptureRequest& request);

}  // namespace ipoib
