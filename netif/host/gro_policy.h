// What the host lets us merge on receipt, as its own GRO would on a NIC. The defaults are for a
// host that has no such settings.
#pragma once

#include "datapath/wire/ethernet.h"

namespace ipoib {

// Where the host itself takes packets out of a tunnel.
struct TunnelSocket {
  IpAddress address{};
  uint16_t port = 0;
  // Otherwise VXLAN.
  bool is_geneve = false;

  bool operator==(const TunnelSocket&) const = default;
};

struct GroPolicy {
  static constexpr uint32_t kDefaultMaxSize = 65536;
  static constexpr size_t kMaxTunnels = 16;

  // Otherwise each packet reaches the host as it came, and the rest of these mean nothing.
  bool is_enabled = true;
  bool merges_udp = false;
  // Whether TCP that is not merged keeps its checksum, right or wrong. Otherwise we drop what has a
  // wrong one, and vouch for the rest.
  bool host_verifies_checksums = false;
  // A merged IP packet is shorter than this.
  uint32_t ipv4_max_size = kDefaultMaxSize;
  uint32_t ipv6_max_size = kDefaultMaxSize;
  // Tunnelled TCP is merged only on its way to this MAC and one of these, since an ordinary socket
  // would read a merged packet as one datagram. A port of zero ends the list.
  Mac tunnel_mac{};
  std::array<TunnelSocket, kMaxTunnels> tunnels{};

  bool operator==(const GroPolicy&) const = default;
};

}  // namespace ipoib
