// `ipoibctl doctor`, which walks the steps in order and stops at the first that fails.
#pragma once

#include <optional>
#include <string>

namespace ipoib::doctor {

// The name may be a bond's or a bridge's. With none it examines the interfaces that the route to
// the peer leaves by. With no peer either it examines them all, or the machine if there is none.
// `netns` is the word by which the user chose the calling thread's namespace, if any.
// False if a step failed. Throws Error for bad usage.
bool run(const std::optional<std::string>& name, const std::optional<std::string>& peer,
         const std::optional<std::string>& netns, bool wants_json);

}  // namespace ipoib::doctor
