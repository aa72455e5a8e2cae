// The step that asks the kernel's routing.
#include <fmt/core.h>
#include <net/if.h>
#include <netlink/msg.h>
#include <netlink/route/route.h>

#include <memory>

#include "datapath/base/error.h"
#include "tools/ipoibctl/doctor/step.h"
#include "tools/ipoibctl/terminal.h"

namespace ipoib::doctor {
namespace {

struct KernelRoute {
  unsigned interface = 0;
  bool has_gateway = false;
  bool is_local = false;
};

int note_route(nl_msg* message, void* found) {
  nlmsghdr* header = nlmsg_hdr(message);
  const auto attribute = [&](int type) { return nlmsg_find_attr(header, sizeof(rtmsg), type); };
  *static_cast<KernelRoute*>(found) = {
      .interface = attribute(RTA_OIF) != nullptr ? nla_get_u32(attribute(RTA_OIF)) : 0,
      .has_gateway = attribute(RTA_GATEWAY) != nullptr || attribute(RTA_VIA) != nullptr,
      .is_local = static_cast<rtmsg*>(nlmsg_data(header))->rtm_type == RTN_LOCAL};
  return NL_OK;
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
  if (!socket || !request || nl_connect(socket.get(), NETLINK_ROUTE) < 0 ||
      nlmsg_append(request.get(), &header, sizeof header, NLMSG_ALIGNTO) < 0 ||
      nla_put(request.get(), RTA_DST, static_cast<int>(address.size()), address.data()) < 0 ||
      nla_put_u32(request.get(), RTA_OIF, scope) < 0 ||
      nl_send_auto(socket.get(), request.get()) < 0) {
    throw Error("cannot ask the kernel for a route; try ip route get");
  }
  KernelRoute route;
  nl_socket_modify_cb(socket.get(), NL_CB_VALID, NL_CB_CUSTOM, note_route, &route);
  nl_recvmsgs_default(socket.get());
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
