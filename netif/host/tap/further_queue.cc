#include "netif/host/tap/further_queue.h"

#include "datapath/base/log.h"
#include "netif/host/tap/route_socket.h"

namespace ipoib {

std::optional<IpAddress> FurtherTapQueue::neighbour_at(const Mac& mac) {
  try {
    const NamespaceVisit visit(device_.network_namespace());
    RouteSocket socket;
    const auto info = socket.find_interface(device_.name());
    return info ? socket.neighbour_at(info->index, mac) : std::nullopt;
  } catch (const Error& error) {
    log::warning("{}", error.what());
    return std::nullopt;
  }
}

}  // namespace ipoib
