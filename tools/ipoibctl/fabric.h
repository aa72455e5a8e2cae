// `ipoibctl fabric`, which works on a soft fabric's shared memory and asks no daemon.
#pragma once

#include <string>
#include <vector>

namespace ipoib {

// `words` are all that follow "fabric". Returns what to print, or throws Error.
std::string run_fabric_command(std::vector<std::string> words, bool wants_json);

}  // namespace ipoib
