// The step that asks the kernel's routing.
#include <fmt/format.h>
#include <net/if.h>
#include <netlink/msg.h>
#include <netlink/route/route.h>

#include <memory>

#include "datapath/base/error.h"
#include "datapath/os/netlink.h"
#include "netif/host/tap/netlink_attribute.h"
#include "tools/ipoibctl/doctor/step.h"
#include "tools/ipoibctl/terminal.h"

namespace ipoib::doctor {
namespace {

struct KernelRoute {
  unsigned interface = 0;
  bool has_gateway = false;
  bool is_local = false;
};

KernelRoute parse_route(nlmsghdr& message) {
  const auto find = [&](int type) { return nlmsg_find_attr(&message, sizeof(rtmsg), type); };
  return {.interface = value_in<uint32_t>(find(RTA_OIF)).value_or(0),
          .has_gateway = find(RTA_GATEWAY) != nullptr || find(RTA_VIA) != nullptr,
          .is_local = static_cast<rtmsg*>(nlmsg_data(&message))->rtm_type == RTN_LOCAL};
}

// As `ip route get`. The interface is 0 if there is no route.
KernelRoute route_to(const IpAddress& peer, unsigned scope) {
  const std::unique_ptr<nl_sock, void (*)(nl_sock*)> socket(nl_socket_alloc(), nl_socket_free);
  const std::unique_ptr<nl_msg, void (*)(nl_msg*)> request(nlmsg_alloc_simple(RTM_GETROUTE, 0),
                                                           nlmsg_free);
  const Bytes address = peer.bytes();
  rtmsg header{};
  header.rtm_family = peer.is_v6() ? AF_INET6 : AF_INET;
  header.rtm_dst_len = static_cast<uint8_t>(8 * address.size());
  KernelRoute route;
  const auto note_route = [&](nlmsghdr& message) { route = parse_route(message); };
  // The kernel answers with an error where there is no route, so most errors mean only that.
  if (!socket || !request || nl_connect(socket.get(), NETLINK_ROUTE) < 0 ||
      nlmsg_append(request.get(), &header, sizeof header, NLMSG_ALIGNTO) < 0 ||
      nla_put(request.get(), RTA_DST, static_cast<int>(address.size()), address.data()) < 0 ||
      nla_put_u32(request.get(), RTA_OIF, scope) < 0 ||
      netlink_query(socket.get(), request.get(), note_route) == -NLE_NOMEM) {
    throw Error("cannot ask the kernel for a route; try ip route get");
  }
  return route;
}

bool is_link_local(const IpAddress& address) {
  return address.is_v6() && (load16(address.bytes(), 0) & 0xffc0U) == 0xfe80;
}

}  // namespace

Finding check_route(const std::string& name, const IpAddress& peer) {
  const unsigned index = ::if_nametoindex(name.c_str());
  const KernelRoute route = route_to(peer, is_link_local(peer) ? index : 0);
  const std::string address = to_string(peer);
  if (route.is_local) {
    return failed(address + " is this host's own address", "name the address of another host");
  }
  if (route.interface != index) {
    return failed(fmt::format("the host does not send to {} through this interface", address),
                  fmt::format("give it an address in that subnet: ip address add CIDR dev {}",
                              shell_word(name)));
  }
  if (route.has_gateway) {
    return failed(address + " is beyond a router",
                  fmt::format("name the router, which ip route get {} shows", address));
  }
  return ok(address + " is on this link");
}

}  // namespace ipoib::doctor
