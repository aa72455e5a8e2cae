// Taking steps in order, up to the first that fails.
#pragma once

#include "tools/ipoibctl/ask.h"
#include "tools/ipoibctl/doctor/step.h"

namespace ipoib::doctor {

// Returns a row for each step taken. Unless `is_quiet`, it prints each as soon as it is known,
// since one may take seconds. `remedy` is for an Error that names none.
Json walk(const Steps& steps, const std::string& remedy, bool is_quiet);
bool has_failed(const Json& row);
// The line that says how to mend a failed step. `netns` is where, if not where the user is.
std::string remedy_line(const Json& row, const std::optional<std::string>& netns = {});

}  // namespace ipoib::doctor
