// The interfaces that a report is about, in this network namespace or in all.
#pragma once

#include <compare>

#include "tools/ipoibctl/ask.h"
#include "tools/ipoibctl/selection.h"

namespace ipoib {

struct Target {
  // Only with --all. It is empty for this namespace, and else the namespace's name or inode.
  std::optional<std::string> netns;
  // 0 for this namespace.
  uint64_t namespace_inode = 0;
  std::string name;

  Json ask(std::string_view command) const;
  Json ask_rows(std::string_view command) const;
  // Gives the row the key "netns", if there is --all.
  Json label(Json row) const;

  auto operator<=>(const Target&) const = default;
};

// This namespace's come first. Without --all, a name is listed whether or not it has a daemon.
std::vector<Target> list_targets(const Selection& selection);
// Throws Error if the selection has a name that no daemon serves.
void check_served(const Selection& selection);
// The same, or if its daemon does not answer.
void check_answers(const Selection& selection);

// One daemon that does not answer hides none of the others. Returns the last failure, if any.
std::exception_ptr visit_each(const std::vector<Target>& targets,
                              const std::function<void(const Target&)>& visit);

}  // namespace ipoib
