// A handle on a network namespace. It keeps the namespace alive, so none is held for long: a
// container that ends must take its interface with it.
#pragma once

#include <cstdint>
#include <string>

#include "datapath/base/file_descriptor.h"

namespace ipoib {

class NetworkNamespace {
 public:
  explicit NetworkNamespace(FileDescriptor descriptor);

  // The calling thread's.
  static NetworkNamespace current();
  // A new one, with nothing in it.
  static NetworkNamespace make_empty();
  // One that `ip netns` lists, or the one at an absolute path.
  static NetworkNamespace named(const std::string& name);

  int descriptor() const { return descriptor_.get(); }
  // Unique among the namespaces that exist at one time.
  uint64_t inode() const { return inode_; }

 private:
  FileDescriptor descriptor_;
  uint64_t inode_ = 0;
};

// What tells the calling thread's namespace from the machine's others. It is empty for the initial
// one, and otherwise the name that `ip netns` has for it, so both outlast a reboot. One with no
// name has only its inode.
std::string namespace_label();

// Puts the calling thread in a namespace for as long as it lives. Sockets and files under
// /proc/thread-self/net that are opened meanwhile belong there.
class NamespaceVisit {
 public:
  explicit NamespaceVisit(const NetworkNamespace& destination);
  NamespaceVisit(const NamespaceVisit&) = delete;
  NamespaceVisit& operator=(const NamespaceVisit&) = delete;
  ~NamespaceVisit();

 private:
  NetworkNamespace home_;
  bool is_away_;
};

}  // namespace ipoib
