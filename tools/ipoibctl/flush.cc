#include "tools/ipoibctl/flush.h"

#include "netif/host/tap/route_socket.h"
#include "tools/control/client.h"
#include "tools/ipoibctl/targets.h"

namespace ipoib {
namespace {

void flush(const Target& target) {
  // The daemon is first, since it says who may.
  target.ask("flush");
  // A DPDK port may have the name of an interface that is not ours.
  if (!control::is_served({target.name, NetworkNamespace::current().inode()}, control::Face::kTap))
    return;
  RouteSocket socket;
  if (const auto interface = socket.find_interface(target.name))
    socket.flush_neighbours(interface->index);
}

}  // namespace

void flush_neighbours(const std::optional<std::string>& name) {
  if (const auto failure = visit_each(list_targets({name}), flush)) std::rethrow_exception(failure);
}

}  // namespace ipoib
