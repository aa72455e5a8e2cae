// `ipoibctl fabric`, which works on a soft fabric's shared memory and asks no daemon.
#pragma once

#include <string>
#include <vector>

namespace ipoib {

// Both throw Error.
std::string show_fabric(const std::string& name, bool wants_json);
void set_fabric(const std::string& name, const std::vector<std::string>& change);

}  // namespace ipoib
