// The configuration file, in systemd's INI style. A file that one release reads, every later one
// must read alike.
#pragma once

#include "tools/ipoibd/options.h"

namespace ipoib {

inline constexpr size_t kLargestConfigFile = size_t{64} * 1024;
inline constexpr size_t kLongestConfigLine = 4096;

// Throws Error unless it is a regular file within the limit.
std::string read_config_text(const std::string& path);

// Both throw Error, with the file and the line. They check keys; options_from() checks values.
std::vector<Assignment> read_config_file(const std::string& path);
std::vector<Assignment> parse_config_text(std::string_view text, const std::string& path);

// A file that gives these options. Apart from Mode=, it leaves out what has its default.
std::string to_config_text(const Options& options);

}  // namespace ipoib
