// What the daemon and its privileged helper say to each other about the TAP. No message names an
// interface, a namespace or a file: the helper serves the one interface of its own options.
//
//   request channel   a Request from the main thread, and then one Reply
//   event channel     Settings from the control thread, and Events to it; neither side waits
#pragma once

#include "datapath/wire/identifiers.h"
#include "netif/host/host_control.h"
#include "netif/host/tap/codec.h"
#include "netif/host/tap/message_socket.h"

namespace ipoib {

inline auto fields(TunnelSocket& s) { return std::tie(s.address, s.port, s.is_geneve); }
inline auto fields(BondState& b) {
  return std::tie(b.is_active, b.other_ports, b.other_carrier_gains);
}
inline auto fields(GroPolicy& p) {
  return std::tie(p.is_enabled, p.merges_udp, p.host_verifies_checksums, p.ipv4_max_size,
                  p.ipv6_max_size, p.tunnel_mac, p.tunnels);
}

}  // namespace ipoib

namespace ipoib::helper {

// Any more are left out.
inline constexpr size_t kMaxAddresses = 8192;
inline constexpr size_t kMaxGroups = 8192;
inline constexpr size_t kMaxNeighbours = 16384;
inline constexpr size_t kMaxLocalMacs = 16384;
// The entries of one Neighbours or PortMtus.
inline constexpr size_t kMaxChanges = 512;

// Makes the TAP. The reply carries its descriptors, and then its steering table if its number is 1.
// Its text says why there is none.
struct Create {
  Mac mac;
  friend auto fields(Create& m) { return std::tie(m.mac); }
};
// Asks for the MTU of the TAP whose descriptors come with it.
struct Examine {};
// Takes over the TAP whose descriptors come with it. The members are as in KeptTap, and the reply
// has a steering table as for Create.
struct Adopt {
  std::vector<IpPrefix> addresses;
  std::optional<int> master;
  friend auto fields(Adopt& m) { return std::tie(m.addresses, m.master); }
};
// Those three are refused once the helper has a TAP, and the rest until then.
struct SetAddresses {
  std::vector<IpPrefix> addresses;
  friend auto fields(SetAddresses& m) { return std::tie(m.addresses); }
};
struct RenewAddresses {};
// Answered once the Settings so far are applied, and the Events so far are sent.
struct CatchUp {};
struct CountDrops {};

using Request =
    std::variant<Create, Examine, Adopt, SetAddresses, RenewAddresses, CatchUp, CountDrops>;

struct Success {
  uint64_t number = 0;
  std::string text{};
  friend auto fields(Success& m) { return std::tie(m.number, m.text); }
};
// An Error on its way to the daemon.
struct Failure {
  std::string message;
  bool is_shortage = false;
  bool is_usage = false;
  friend auto fields(Failure& m) { return std::tie(m.message, m.is_shortage, m.is_usage); }

  static Failure of(const Error& error);
  [[noreturn]] void raise() const;
};

using Reply = std::variant<Success, Failure>;

// All that the link wants of the interface, so that the latest message replaces any earlier one.
// Each count grows when its work is due again.
struct Settings {
  std::optional<bool> carrier{};
  // The link's IPoIB address, as text.
  std::string alias{};
  uint32_t mtu = 0;
  uint32_t mtu_changes = 0;
  uint32_t membership_reports = 0;
  uint32_t neighbour_rereads = 0;
  uint32_t synchronizations = 0;
  // As HostControl::set_speed().
  std::optional<uint32_t> speed{};
  uint32_t heartbeats = 0;
  friend auto fields(Settings& m) {
    return std::tie(m.carrier, m.alias, m.mtu, m.mtu_changes, m.membership_reports,
                    m.neighbour_rereads, m.synchronizations, m.speed, m.heartbeats);
  }
};

using Command = std::variant<Settings>;

struct State {
  std::string name{};
  uint64_t namespace_inode = 0;
  // Its bridge, or else its bond.
  int master = 0;
  std::optional<BondState> bond{};
  bool is_up = false;
  bool is_running = false;
  uint32_t mtu = 0;
  Mac mac{};
  GroPolicy gro{};
  bool needs_snooping = false;
  // Whether the host takes a subnet's first address for unicast.
  bool uses_subnet_addresses = false;
  std::vector<IpPrefix> addresses{};
  // Settings::mtu_changes, when it was read.
  uint32_t mtu_changes = 0;
  friend auto fields(State& m) {
    return std::tie(m.name, m.namespace_inode, m.master, m.bond, m.is_up, m.is_running, m.mtu,
                    m.mac, m.gro, m.needs_snooping, m.uses_subnet_addresses, m.addresses,
                    m.mtu_changes);
  }
};
struct Groups {
  std::vector<IpAddress> groups;
  // Settings::membership_reports, when they were read.
  uint32_t membership_reports = 0;
  friend auto fields(Groups& m) { return std::tie(m.groups, m.membership_reports); }
};
struct Neighbour {
  Mac mac;
  // Nothing if the kernel has no neighbour at this MAC any longer.
  std::optional<IpAddress> address{};
  bool has_other_addresses = false;
  friend auto fields(Neighbour& m) { return std::tie(m.mac, m.address, m.has_other_addresses); }
};
struct PortMtu {
  Mac mac;
  // Nothing once its bridge port or its macvlan has been removed.
  std::optional<uint32_t> mtu{};
  friend auto fields(PortMtu& m) { return std::tie(m.mac, m.mtu); }
};
using Neighbours = std::vector<Neighbour>;
using PortMtus = std::vector<PortMtu>;
// For the log.
struct Warning {
  std::string text;
  friend auto fields(Warning& m) { return std::tie(m.text); }
};
// Follows all that the helper found when it got the TAP, and all that had changed by the time that
// Settings::synchronizations grew.
struct Synchronized {
  uint32_t synchronizations = 0;
  friend auto fields(Synchronized& m) { return std::tie(m.synchronizations); }
};

// A Failure that is no shortage means that the interface is gone.
using Event = std::variant<State, Groups, Neighbours, PortMtus, Warning, Synchronized, Failure>;

// One process's ends of the two channels.
struct Channels {
  MessageSocket requests;
  MessageSocket events;
};

// Sends a request and waits for its Reply, whose descriptors go to `received`. Throws a Failure.
Success call(const MessageSocket& socket, std::string_view request,
             std::span<const int> descriptors = {},
             std::vector<FileDescriptor>* received = nullptr);

inline Success call(const Channels& helper, Request request, std::span<const int> descriptors = {},
                    std::vector<FileDescriptor>* received = nullptr) {
  return call(helper.requests, codec::encode(std::move(request)), descriptors, received);
}

}  // namespace ipoib::helper
