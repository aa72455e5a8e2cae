// Starting daemons, and the children of one: interfaces on its port in other partitions. A child
// is a daemon like any other, which ipoibctl starts since its parent may have given up the right.
#pragma once

#include <string>
#include <vector>

namespace ipoib {

// Runs ipoibd in our place. It waits for carrier itself, and says what went wrong.
[[noreturn]] void become_daemon(std::vector<std::string> words);

// `words` are all that follow "child". Throws Error.
void run_child_command(std::vector<std::string> words);

}  // namespace ipoib
