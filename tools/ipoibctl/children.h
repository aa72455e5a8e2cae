// The children of an interface, which are on its port in other partitions. A child is a daemon like
// any other, which ipoibctl starts since its parent may have given up the right. Failures throw
// Error.
#pragma once

#include "tools/ipoibctl/ask.h"
#include "tools/ipoibctl/request.h"

namespace ipoib {

// Call it before entering the request's namespace.
[[noreturn]] void add_child(const Request& request);
void delete_child(const std::string& parent, Pkey pkey);
// Appends each one's `show`, with "parent" and "netns", wherever it is now.
void list_children(const std::string& parent, Json& rows);

}  // namespace ipoib
