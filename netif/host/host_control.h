// The host side's settings, as the control thread sees and changes them.
#pragma once

#include <vector>

#include "datapath/base/non_movable.h"
#include "datapath/base/time.h"
#include "datapath/wire/ethernet.h"
#include "datapath/wire/ipoib.h"
#include "netif/host/gro_policy.h"

namespace ipoib {

// The interface's part in a bond.
struct BondState {
  static constexpr size_t kMaxOtherPorts = 16;

  // False for a backup, whose traffic the bond discards.
  bool is_active = true;
  // The ports of the bond's other interfaces, where those are ours.
  std::vector<Guid> other_ports{};
  // It changes whenever one of the others gains carrier.
  uint32_t other_carrier_gains = 0;
};

// What the host has made of the interface.
struct HostState {
  bool is_up = false;
  // Whether its transmit queue runs. Linux starts that a moment after carrier comes on, and until
  // then drops and counts whatever the host sends.
  bool is_running = true;
  size_t mtu = 0;
  Mac mac{};
  // Those in use: none that is still being tested for duplicates.
  std::vector<IpAddress> addresses{};
  // The same with their prefixes, if the host takes a subnet's first address for unicast.
  std::vector<IpPrefix> subnets{};
  // The user gave the addresses only to have them announced, so the host is not asked about them.
  bool are_addresses_declared = false;

  // Whether frames for the host may have partial checksums, and be GSO packets.
  bool takes_offloads = true;
  GroPolicy gro{};
  // Whether the lists of addresses and groups may lack some of `mac`'s own, as when a bridge uses
  // that MAC. The link then learns them from traffic, as it does for every other MAC.
  bool needs_snooping = false;
  // A bridge also floods to us frames that are for MACs elsewhere.
  bool is_bridge_port = false;
  std::optional<BondState> bond{};
  // The longest IP packet that may be delivered to `mac`, and to any other.
  size_t receive_mtu = kConnectedMtu;
  size_t guest_mtu = kConnectedMtu;
};

// No call may wait for the kernel.
class HostControl : public NonMovable {
 public:
  virtual void set_carrier(bool carrier) = 0;
  virtual void set_mtu(size_t mtu) = 0;
  // The port's rate in Mbit/s, or 0 if it has none. It comes before the carrier that goes with it.
  virtual void set_speed(uint32_t /*speed*/) {}
  // The neighbour that the host means by a MAC which we do not know, if it can say.
  virtual std::optional<IpAddress> neighbour_at(const Mac& /*mac*/) { return std::nullopt; }
  // A frame may come before the report of the change that caused it. This is whether all changes up
  // to that time have been reported. If not, Interface::note_host_reported() follows once they are.
  virtual bool has_reported(TimePoint /*time*/) { return true; }
  // The host has sent IGMP or MLD.
  virtual void note_membership_report() {}
};

}  // namespace ipoib
