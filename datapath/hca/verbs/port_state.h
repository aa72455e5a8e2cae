// A copy of a port's state, since asking the device for it can block.
#pragma once

#include <vector>

#include "datapath/hca/management_port.h"

namespace ipoib::verbs {

struct PortState {
  std::optional<PkeyEntry> find_pkey(Pkey partition) const {
    if (partition_of(partition) == 0) return std::nullopt;
    if (is_roce) return PkeyEntry{full_member(partition), 0};
    // A table can hold both kinds of membership, and the full one reaches more.
    for (const Pkey pkey : {full_member(partition), Pkey{partition_of(partition)}}) {
      const auto found = std::ranges::find(pkeys, pkey);
      if (found == pkeys.end()) continue;
      return PkeyEntry{pkey, static_cast<uint16_t>(found - pkeys.begin())};
    }
    return std::nullopt;
  }

  PortInfo info{};
  bool is_roce = false;
  // InfiniBand.
  std::vector<Pkey> pkeys{};
  // RoCE: where info.gid is in the table, and the Ethernet interface that it belongs to.
  uint8_t gid_index = 0;
  unsigned interface = 0;
};

}  // namespace ipoib::verbs
