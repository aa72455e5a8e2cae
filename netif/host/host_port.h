// The seam between the link and its host side, which speaks Ethernet. The link's thread makes
// every call, and a call that carries frames carries a batch.
#pragma once

#include <map>
#include <vector>

#include "datapath/counters.h"
#include "datapath/packet.h"
#include "netif/offload/gro_policy.h"

namespace ipoib {

// A frame for the host, valid during one call.
struct HostFrame {
  Offload offload{};
  // The first holds all the headers.
  std::span<const Bytes> pieces;
};

// What the host has made of the interface.
struct HostState {
  bool is_up = false;
  size_t mtu = 0;
  Mac mac{};
  // Those in use: none that is still being tested for duplicates.
  std::vector<IpAddress> addresses{};
  // The same with their prefixes, if the host takes a subnet's first address for unicast.
  std::vector<IpPrefix> subnets{};
  // The user gave the addresses only to have them announced, so the host is not asked about them.
  bool are_addresses_declared = false;

  // Whether frames for the host may leave checksums open, and be runs of TCP segments.
  bool takes_offloads = true;
  GroPolicy gro{};
  // Whether the lists of addresses and groups may lack some of `mac`'s own, as when a bridge uses
  // that MAC. The link then learns them from traffic, as it does for every other MAC.
  bool needs_snooping = false;
  // A bridge also floods to us frames that are for MACs elsewhere.
  bool is_bridge_port = false;
  // The longest IP packet that may be delivered to `mac`, and to any other.
  size_t receive_mtu = kConnectedMtu;
  size_t guest_mtu = kConnectedMtu;
};

class HostPort : public NonMovable {
 public:
  // Appends a bounded batch of Ethernet frames, each with its Offload noted. Takes none without a
  // large buffer to put it in. Counts each that it takes, and each that it drops; true if any.
  virtual bool receive(PacketPool& pool, PacketList& frames, Counters& counters) = 0;
  // Never waits. Returns how many the host refused.
  virtual size_t deliver(std::span<const HostFrame> frames) = 0;

  virtual void set_carrier(bool carrier) = 0;
  virtual void set_mtu(size_t mtu) = 0;

  // The neighbour that the host means by a MAC which we do not know, if it can say.
  virtual std::optional<IpAddress> neighbour_at(const Mac& mac) = 0;
  // The host has sent IGMP or MLD.
  virtual void note_membership_report() = 0;
  // The MACs that a bridge knows beyond this port, each with the MTU of the way there.
  virtual std::map<Mac, size_t> mtus_beyond() { return {}; }
};

}  // namespace ipoib
