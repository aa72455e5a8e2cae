// Starting daemons.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ipoib {

// Runs ipoibd in our place, with those arguments. Throws Error if it cannot.
[[noreturn]] void exec_daemon(std::vector<std::string> words);
// The same in the background. It waits for carrier itself, and says what went wrong. `netns` is its
// --netns.
[[noreturn]] void become_daemon(std::vector<std::string> words,
                                const std::optional<std::string>& netns);

}  // namespace ipoib
