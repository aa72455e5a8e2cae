// What the host lets us merge on receipt, as its own GRO would on a NIC.
#pragma once

namespace ipoib {

struct GroPolicy {
  bool merges_udp = false;

  bool operator==(const GroPolicy&) const = default;
};

}  // namespace ipoib
