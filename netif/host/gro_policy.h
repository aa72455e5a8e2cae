// What the host lets us merge on receipt, as its own GRO would on a NIC. The defaults are for a
// host that has no such settings.
#pragma once

#include <cstdint>

namespace ipoib {

struct GroPolicy {
  static constexpr uint32_t kDefaultMaxSize = 65536;

  // Otherwise each packet reaches the host as it came, and the rest of these mean nothing.
  bool is_enabled = true;
  bool merges_udp = false;
  // Whether TCP that is not merged keeps its checksum, right or wrong. Otherwise we drop what has a
  // wrong one, and vouch for the rest.
  bool host_verifies_checksums = false;
  // A merged IP packet is shorter than this.
  uint32_t ipv4_max_size = kDefaultMaxSize;
  uint32_t ipv6_max_size = kDefaultMaxSize;

  bool operator==(const GroPolicy&) const = default;
};

}  // namespace ipoib
