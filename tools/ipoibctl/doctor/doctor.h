// `ipoibctl doctor`, which walks the steps in order and stops at the first that fails.
#pragma once

#include <optional>
#include <string>

namespace ipoib::doctor {

// With no name it examines every interface, or the machine if there is none. False if a step
// failed. Throws Error for bad usage.
bool run(const std::optional<std::string>& name, const std::optional<std::string>& peer,
         bool wants_json);

}  // namespace ipoib::doctor
