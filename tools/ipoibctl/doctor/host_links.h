// The network interfaces of this namespace and how they are stacked, as plain values. The steps
// judge these, so tests can describe a bond or a kernel ib0 on a machine that has neither.
#pragma once

#include <linux/if_bonding.h>
#include <linux/if_bridge.h>

#include <optional>
#include <string>
#include <vector>

#include "datapath/wire/ip_address.h"

namespace ipoib::doctor {

struct HostLink {
  int index = 0;
  std::string name{};
  // As `ip -d link` has it, such as "bond". Empty for a physical interface.
  std::string kind{};
  // Its link type. A bond takes that of its slaves.
  bool is_infiniband = false;
  bool is_up = true;
  size_t mtu = 0;
  // Less the link-local ones, which the kernel gives to any interface.
  std::vector<IpPrefix> addresses{};
  // The index of the device that has enslaved it, or 0.
  int master = 0;
  // Of a macvlan or an ipvlan: its parent's index, or 0 if that is in another namespace.
  int parent = 0;

  // Of a bond.
  uint8_t bond_mode = BOND_MODE_ACTIVEBACKUP;
  bool has_link_monitor = true;
  // Of a bond's slave.
  uint8_t slave_link = BOND_LINK_UP;
  bool is_backup = false;
  // Of a bridge's port.
  uint8_t port_state = BR_STATE_FORWARDING;

  bool is_bond() const { return kind == "bond"; }
  bool is_bridge() const { return kind == "bridge"; }
  bool is_master() const { return is_bond() || is_bridge(); }
  bool is_tap() const { return kind == "tun"; }
  bool is_kernel_ipoib() const { return is_infiniband && !is_bond(); }
  bool is_upper_device() const {
    return kind == "macvlan" || kind == "macvtap" || kind == "ipvlan" || kind == "ipvtap";
  }
};

// Its results point into it.
class HostLinks {
 public:
  using List = std::vector<const HostLink*>;

  explicit HostLinks(std::vector<HostLink> links) : links_(std::move(links)) {}

  const std::vector<HostLink>& all() const { return links_; }
  // Null if there is none.
  const HostLink* find(int index) const;
  const HostLink* find(const std::string& name) const;

  // A bond's slaves, or a bridge's ports.
  List ports_of(const HostLink& master) const;
  // The link, then its bond or bridge, and so on upwards. The last has the addresses and routes.
  List stack_of(const HostLink& link) const;
  // The link, and all that its traffic may leave by: its ports, a macvlan's parent, and theirs.
  List down_from(const HostLink& link) const;

 private:
  std::vector<HostLink> links_;
};

bool is_link_local(const IpAddress& address);

}  // namespace ipoib::doctor
