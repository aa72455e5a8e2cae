// The kernel's own IPoIB interfaces on our port.
#pragma once

#include <functional>
#include <vector>

#include "datapath/base/file_descriptor.h"
#include "datapath/wire/identifiers.h"

namespace ipoib::verbs {

// The defaults are for one that may be up where we cannot see it, in any partition.
struct KernelInterface {
  Gid broadcast{};
  // Zero unless it is in our network namespace.
  int index = 0;
  bool is_up = true;

  bool is_in_partition_of(const Gid& mgid) const;
  bool operator==(const KernelInterface&) const = default;
};

// It can block.
std::vector<KernelInterface> find_kernel_interfaces(Guid port);
// A socket that hears of changes to them.
FileDescriptor open_link_notices();

// To see other namespaces, those two take CAP_NET_ADMIN and CAP_NET_BROADCAST. A program that has
// given those up puts calls to its helper here, before it opens an adapter.
struct KernelAccess {
  std::function<std::vector<KernelInterface>(Guid)> find;
  std::function<FileDescriptor()> open_notices;
};
KernelAccess& kernel_access();

// Whether one of them is up in the group's partition. Nothing shows which groups it sends to, and
// OpenSM ends all of a port's join states with its full one, so then no group is safe to leave.
bool may_need(const std::vector<KernelInterface>& interfaces, const Gid& mgid);

}  // namespace ipoib::verbs
