#include "tools/ipoibctl/doctor/master_steps.h"

#include <fmt/format.h>

#include <array>

#include "tools/ipoibctl/terminal.h"

namespace ipoib::doctor {
namespace {

// Why IPoIB cannot carry a bond in that mode. The kernel's driver allows only active-backup too.
std::string explain_mode(uint8_t mode) {
  constexpr std::array kNames = {"balance-rr", "active-backup", "balance-xor", "broadcast",
                                 "802.3ad",    "balance-tlb",   "balance-alb"};
  const std::string start = fmt::format(
      "is in mode {}", mode < kNames.size() ? std::string(kNames.at(mode)) : std::to_string(mode));
  switch (mode) {
    case BOND_MODE_8023AD: return start + ", whose LACP frames cannot cross IPoIB";
    case BOND_MODE_TLB:
    case BOND_MODE_ALB:
      return start + ", which announces a failover by Ethernet frames that cannot cross IPoIB";
    default:
      return start + ", which needs a switch that joins ports into one link, and IPoIB has none";
  }
}

// The bond still sends on a slave whose downdelay is running.
bool is_live(const HostLink& slave) {
  return slave.slave_link == BOND_LINK_UP || slave.slave_link == BOND_LINK_FAIL;
}

std::string role_of(const HostLink& slave) {
  if (!is_live(slave)) return "down";
  return slave.is_backup ? "backup" : "active";
}

Finding master_is_down(const HostLink& master) {
  return failed(master.name + " is down",
                fmt::format("ip link set {} up", shell_word(master.name)));
}

Finding check_bond(const HostLinks& links, const HostLink& bond) {
  const std::string word = shell_word(bond.name);
  if (bond.bond_mode != BOND_MODE_ACTIVEBACKUP) {
    return failed(fmt::format("{} {}", bond.name, explain_mode(bond.bond_mode)),
                  fmt::format("make {} again with mode active-backup", word));
  }
  if (!bond.has_link_monitor) {
    return failed(bond.name + " has no link monitor, so it will never fail over",
                  fmt::format("ip link set {} type bond miimon 100", word));
  }
  const HostLinks::List slaves = links.ports_of(bond);
  if (slaves.empty()) {
    return failed(bond.name + " has no slave",
                  fmt::format("start its daemons, then ip link set NAME down master {}", word));
  }
  std::string roles;
  bool has_live_slave = false;
  for (const HostLink* slave : slaves) {
    add_to_list(roles, fmt::format("{} is {}", slave->name, role_of(*slave)));
    has_live_slave |= is_live(*slave);
  }
  if (has_live_slave) return ok(fmt::format("{} is in active-backup mode: {}", bond.name, roles));
  return failed(
      fmt::format("{} has no live slave: {}", bond.name, roles),
      "bring back a slave's link; ipoibctl doctor with a slave's name says what it lacks");
}

Finding check_slave(const HostLink& slave, const HostLink& bond) {
  if (slave.slave_link == BOND_LINK_BACK)
    return ok(fmt::format("a slave of {} that waits out its updelay", bond.name));
  if (is_live(slave)) {
    return ok(
        fmt::format("{} slave of {}", slave.is_backup ? "a backup" : "the active", bond.name));
  }
  return failed(fmt::format("the link monitor of {} holds {} to be down", bond.name, slave.name),
                fmt::format("check that its arp_ip_target answers, or ip link set {} type bond "
                            "miimon 100",
                            shell_word(bond.name)));
}

Finding check_port(const HostLink& port, const HostLink& bridge) {
  if (port.port_state == BR_STATE_FORWARDING) return ok("a forwarding port of " + bridge.name);
  const std::string detail = fmt::format("{} does not forward on {}", bridge.name, port.name);
  if (port.port_state == BR_STATE_LISTENING || port.port_state == BR_STATE_LEARNING) {
    return failed(detail + " yet, since STP is still testing the port",
                  "wait for twice the bridge's forward_delay, which is 30 s by default");
  }
  const char* state = port.port_state == BR_STATE_BLOCKING ? "blocking" : "disabled";
  return failed(fmt::format("{}, whose state is {}", detail, state),
                fmt::format("bridge link set dev {} state 3", shell_word(port.name)));
}

// The route to its subnet leaves by the port, but the answers go to the master. A host address has
// no such route.
std::optional<Finding> find_stray_address(const HostLink& port, const HostLink& top) {
  for (const IpPrefix& prefix : port.addresses) {
    if (prefix.length == 8 * prefix.address.bytes().size()) continue;
    return failed(fmt::format("{} has the address {}, which belongs on {}", port.name,
                              to_string(prefix), top.name),
                  fmt::format("ip address del {0} dev {1} && ip address replace {0} dev {2}",
                              to_string(prefix), shell_word(port.name), shell_word(top.name)));
  }
  return std::nullopt;
}

}  // namespace

Finding check_master(const HostLinks& links, const HostLink& master) {
  if (!master.is_up) return master_is_down(master);
  if (master.is_bond()) return check_bond(links, master);
  const size_t ports = links.ports_of(master).size();
  return ok(fmt::format("{} is up, with {} port{}", master.name, ports, ports == 1 ? "" : "s"));
}

Finding check_membership(const HostLinks& links, const HostLink& link) {
  const HostLinks::List stack = links.stack_of(link);
  if (stack.size() == 1) return skipped("it has left its master");
  std::string roles;
  for (size_t level = 1; level < stack.size(); ++level) {
    const HostLink& member = *stack[level - 1];
    const HostLink& master = *stack[level];
    if (!master.is_up) return master_is_down(master);
    if (const auto stray = find_stray_address(member, *stack.back())) return *stray;
    Finding role = master.is_bond() ? check_slave(member, master) : check_port(member, master);
    if (role.status == Finding::Status::kFailed) return role;
    roles += (roles.empty() ? "" : ", which is ") + role.detail;
  }
  return ok(roles);
}

std::optional<Finding> find_mtu_mismatch(const HostLinks& links, const HostLink& link) {
  const HostLinks::List stack = links.stack_of(link);
  for (size_t level = 1; level < stack.size(); ++level) {
    const HostLink& member = *stack[level - 1];
    const HostLink& master = *stack[level];
    if (master.mtu <= member.mtu) continue;
    return failed(fmt::format("{} has an MTU of {}, which is above the {} of {}", master.name,
                              master.mtu, member.mtu, member.name),
                  set_mtu_command(master, member.mtu));
  }
  return std::nullopt;
}

std::string set_mtu_command(const HostLink& link, size_t mtu) {
  return fmt::format("ip link set {} mtu {}", shell_word(link.name), mtu);
}

}  // namespace ipoib::doctor
