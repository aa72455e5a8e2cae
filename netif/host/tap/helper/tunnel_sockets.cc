#include "netif/host/tap/helper/tunnel_sockets.h"

#include <fmt/format.h>

#include <cerrno>
#include <fstream>
#include <sstream>

#include "datapath/base/error.h"

namespace ipoib::helper {
namespace {

const InterfaceInfo* find(std::span<const InterfaceInfo> all, int index) {
  const auto found = std::ranges::find(all, index, &InterfaceInfo::index);
  return found != all.end() ? &*found : nullptr;
}

// 0 if it is in none.
int vrf_of(std::span<const InterfaceInfo> all, int index) {
  const InterfaceInfo* device = find(all, index);
  // The bound is for a list that changed while it was read.
  for (size_t depth = 0; device != nullptr && depth < all.size(); ++depth) {
    if (device->kind == "vrf") return device->index;
    device = find(all, device->master);
  }
  return 0;
}

bool may_have_ipv6_socket(uint16_t port) {
  std::ifstream sockets("/proc/thread-self/net/udp6");
  if (!sockets && is_shortage(errno)) throw_system_error(errno, "list the host's UDP sockets");
  // A kernel with no IPv6 lacks the file.
  if (!sockets) return errno != ENOENT;
  const std::string suffix = fmt::format(":{:04X}", port);
  for (std::string line; std::getline(sockets, line);) {
    std::string slot;
    std::string local;
    std::istringstream(line) >> slot >> local;
    if (local.ends_with(suffix)) return true;
  }
  return sockets.bad();
}

void add(GroPolicy& policy, const TunnelSocket& tunnel) {
  const auto place = std::ranges::find_if(
      policy.tunnels, [&](const TunnelSocket& one) { return one == tunnel || one.port == 0; });
  if (place != policy.tunnels.end()) *place = tunnel;
}

}  // namespace

bool has_open_tunnel(const InterfaceInfo& device) {
  return device.tunnel && device.is_up && !device.tunnel->is_in_other_namespace;
}

// Linux also merges what it will only forward or bridge, but that may end at an ordinary socket in
// a container. So the address must be one of the host's.
void find_tunnel_sockets(GroPolicy& policy, RouteSocket& socket, const InterfaceInfo& interface,
                         std::span<const InterfaceInfo> all) {
  const InterfaceInfo* master = find(all, interface.master);
  const InterfaceInfo& receiver = master != nullptr && master->kind != "vrf" ? *master : interface;
  const std::vector<IpPrefix> on_link = socket.usable_addresses(receiver.index);
  const std::vector<IpPrefix> anywhere = socket.usable_addresses(0);
  policy.tunnel_mac = receiver.mac;

  for (const InterfaceInfo& device : all) {
    if (!has_open_tunnel(device)) continue;
    TunnelInfo tunnel = *device.tunnel;
    // A socket that is bound to one VRF leaves its port free in the others.
    const int vrf = vrf_of(all, tunnel.lower);
    if (vrf != 0 && vrf != vrf_of(all, interface.index)) continue;
    if (!tunnel.has_ipv4 && !tunnel.has_ipv6) tunnel.has_ipv4 = !may_have_ipv6_socket(tunnel.port);

    const bool has_local = tunnel.local && !tunnel.local->is_unspecified();
    for (const auto& [address, length] : has_local ? anywhere : on_link) {
      if (has_local ? address == *tunnel.local
                    : (address.is_v6() ? tunnel.has_ipv6 : tunnel.has_ipv4)) {
        add(policy, {address, tunnel.port, tunnel.is_geneve});
      }
    }
  }
}

}  // namespace ipoib::helper
