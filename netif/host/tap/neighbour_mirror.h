// The daemon's copy of the interface's kernel neighbours, by MAC. The helper keeps it current, and
// bounds it by helper::kMaxNeighbours.
#pragma once

#include <unordered_map>

#include "netif/host/tap/helper_protocol.h"

namespace ipoib {

class NeighbourMirror {
 public:
  helper::Neighbour find(const Mac& mac) const {
    const auto found = by_mac_.find(mac);
    return found != by_mac_.end() ? found->second : helper::Neighbour{mac};
  }

  // True if the MAC now leads to a new address.
  bool apply(const helper::Neighbour& change) {
    if (!change.address) {
      by_mac_.erase(change.mac);
      return false;
    }
    return std::exchange(by_mac_[change.mac], change).address != change.address;
  }

 private:
  std::unordered_map<Mac, helper::Neighbour, MemberHash> by_mac_;
};

}  // namespace ipoib
