// Starting daemons, and the children of one: interfaces on its port in other partitions. A child
// is a daemon like any other, which ipoibctl starts since its parent may have given up the right.
#pragma once

#include <string>
#include <vector>

#include "datapath/wire/identifiers.h"

namespace ipoib {

// Runs ipoibd in our place, with those arguments. Throws Error if it cannot.
[[noreturn]] void exec_daemon(std::vector<std::string> words);
// The same in the background. It waits for carrier itself, and says what went wrong.
[[noreturn]] void become_daemon(std::vector<std::string> words);

// Throws Error for bad usage.
Pkey require_pkey(const std::string& text);

// `words` are all that follow "child". Throws Error.
void run_child_command(std::vector<std::string> words);

}  // namespace ipoib
