// Network namespaces as users name them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "netif/host/tap/network_namespace.h"

namespace ipoib {

// Puts the calling thread in the namespace that -n names, if any, for as long as it lives.
class ChosenNamespace {
 public:
  // `word` is a name that `ip netns` lists, an absolute path, a PID or an inode. Throws Error.
  explicit ChosenNamespace(const std::optional<std::string>& word);

 private:
  std::optional<NamespaceVisit> visit_;
};

// What ipoibd's --netns must be for `word`. Nothing if that namespace has no name and is the
// calling thread's. Throws Error.
std::optional<std::string> netns_for_daemon(const std::string& word);

// A snapshot of /run/netns.
class NamespaceNames {
 public:
  NamespaceNames();

  // The first in order, if it has several.
  std::optional<std::string> name_of(uint64_t inode) const;
  std::string name_or_inode(uint64_t inode) const {
    return name_of(inode).value_or(std::to_string(inode));
  }

 private:
  std::map<uint64_t, std::string> names_;
};

}  // namespace ipoib
