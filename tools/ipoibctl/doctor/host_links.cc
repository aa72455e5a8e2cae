#include "tools/ipoibctl/doctor/host_links.h"

#include <algorithm>

namespace ipoib::doctor {
namespace {

// The kernel allows no loop, but a dump that is read while links change may show one.
void add_once(HostLinks::List& list, const HostLink* link) {
  if (link != nullptr && std::ranges::find(list, link) == list.end()) list.push_back(link);
}

}  // namespace

const HostLink* HostLinks::find(int index) const {
  const auto found = std::ranges::find(links_, index, &HostLink::index);
  return found != links_.end() ? &*found : nullptr;
}

const HostLink* HostLinks::find(const std::string& name) const {
  const auto found = std::ranges::find(links_, name, &HostLink::name);
  return found != links_.end() ? &*found : nullptr;
}

HostLinks::List HostLinks::ports_of(const HostLink& master) const {
  List ports;
  for (const HostLink& link : links_) {
    if (link.master == master.index) ports.push_back(&link);
  }
  return ports;
}

HostLinks::List HostLinks::stack_of(const HostLink& link) const {
  List stack{&link};
  for (size_t level = 0; level < stack.size(); ++level) {
    const HostLink* master = find(stack[level]->master);
    if (master != nullptr && master->is_master()) add_once(stack, master);
  }
  return stack;
}

HostLinks::List HostLinks::down_from(const HostLink& link) const {
  List found{&link};
  for (size_t next = 0; next < found.size(); ++next) {
    const HostLink& upper = *found[next];
    if (upper.is_upper_device()) add_once(found, find(upper.parent));
    if (!upper.is_master()) continue;
    for (const HostLink* port : ports_of(upper)) add_once(found, port);
  }
  return found;
}

bool is_link_local(const IpAddress& address) {
  return address.is_v6() && (load16(address.bytes(), 0) & 0xffc0U) == 0xfe80;
}

}  // namespace ipoib::doctor
