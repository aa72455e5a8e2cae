#include "tools/ipoibctl/doctor/route_step.h"

#include <fmt/format.h>

#include <algorithm>

#include "tools/ipoibctl/terminal.h"

namespace ipoib::doctor {
namespace {

bool leads_to(const HostLinks& links, const HostLink& upper, const HostLink& link) {
  return std::ranges::count(links.down_from(upper), &link) != 0;
}

bool carries_others(const HostLinks& links, const HostLink& top, const RouteFacts& facts) {
  const auto is_on_it = [&](const HostLink& other) {
    return other.is_upper_device() && other.parent == top.index;
  };
  return facts.has_upper_devices || std::ranges::any_of(links.all(), is_on_it) ||
         (top.is_bridge() && links.ports_of(top).size() > 1);
}

Finding explain_other_route(const HostLinks& links, const HostLink& top, const IpAddress& peer,
                            const RouteFacts& facts) {
  if (top.addresses.empty() && carries_others(links, top, facts)) {
    return skipped(fmt::format("{} needs no address, since it only carries guests", top.name));
  }
  // Such as Open vSwitch or a VRF, which have routes of their own.
  if (const HostLink* master = links.find(top.master)) {
    return skipped(fmt::format("{} belongs to {}, whose kind ({}) doctor does not know", top.name,
                               master->name, master->kind));
  }
  return failed(fmt::format("the host does not send to {} through {}", to_string(peer), top.name),
                fmt::format("give it an address in that subnet: ip address add CIDR dev {}",
                            shell_word(top.name)));
}

}  // namespace

Finding own_address(const IpAddress& peer) {
  return failed(to_string(peer) + " is this host's own address",
                "name the address of another host");
}

Finding check_route(const HostLinks& links, const HostLink& link, const IpAddress& peer,
                    const RouteFacts& facts) {
  if (facts.route.is_local) return own_address(peer);
  const std::string address = to_string(peer);
  const HostLink* exit = links.find(facts.route.interface);
  if (exit == nullptr || !leads_to(links, *exit, link)) {
    return explain_other_route(links, *links.stack_of(link).back(), peer, facts);
  }
  if (facts.route.has_gateway) {
    return failed(address + " is beyond a router",
                  fmt::format("name the router, which ip route get {} shows", address));
  }
  const HostLink* port = links.find(facts.bridge_port);
  if (port != nullptr && !leads_to(links, *port, link)) {
    return failed(fmt::format("{} is behind the bridge's port {}", address, port->name),
                  "name a peer that is reached through this interface");
  }
  return ok(address + " is on this link" + (exit != &link ? ", through " + exit->name : ""));
}

}  // namespace ipoib::doctor
