// ipoibctl's command line.
#pragma once

#include <vector>

#include "tools/ipoibctl/capture.h"
#include "tools/ipoibctl/selftest/selftest.h"
#include "tools/ipoibctl/watch.h"

namespace ipoib {

struct Request {
  std::string command;
  std::optional<std::string> name;
  bool wants_json = false;
  // All that follows `up`, `child` or `fabric`.
  std::vector<std::string> words;
  // For `set`.
  std::string setting;
  std::string value;
  // For `doctor`.
  std::optional<std::string> peer;
  selftest::Choice selftest;
  CaptureRequest capture;
  WatchRequest watch;
};

// Nothing if it has printed the help or the version instead. Throws Error for bad usage.
std::optional<Request> parse_request(int count, const char* const* arguments);

}  // namespace ipoib
