// A P_Key table. The fabric admits nearly every partition, so it fills as keys are asked for.
#pragma once

#include <vector>

#include "datapath/hca/pkey_entry.h"
#include "datapath/hca/soft/medium.h"

namespace ipoib::soft {

class PkeyTable {
 public:
  static constexpr size_t kCapacity = 128;

  explicit PkeyTable(Medium& medium) : subnet_(medium.subnet()), port_(medium.seat().port) {
    refresh();
  }

  size_t size() const { return keys_.size(); }
  // Zero once the port has been taken out of that partition.
  Pkey operator[](size_t index) const { return keys_[index]; }

  // A key that returns gets a new index while there is one, as it may from a real subnet manager.
  std::optional<PkeyEntry> find(Pkey partition) {
    const Pkey pkey = subnet_.pkey_of(port_, partition);
    if (pkey == Pkey{}) return std::nullopt;
    auto entry = std::ranges::find(keys_, partition_of(pkey), partition_of);
    if (entry == keys_.end() && size() < kCapacity) entry = keys_.emplace(keys_.end());
    if (entry == keys_.end()) entry = std::ranges::find(keys_, Pkey{});
    if (entry == keys_.end()) return std::nullopt;
    *entry = pkey;
    return PkeyEntry{pkey, static_cast<uint16_t>(entry - keys_.begin())};
  }

  // A key keeps its index when only the kind of membership changes.
  void refresh() {
    for (Pkey& key : keys_) key = subnet_.pkey_of(port_, key);
  }

 private:
  Subnet& subnet_;
  PortIndex port_;
  std::vector<Pkey> keys_{kDefaultPkey};
};

}  // namespace ipoib::soft
