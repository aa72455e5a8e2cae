// One entry of a port's P_Key table.
#pragma once

#include "datapath/wire/identifiers.h"

namespace ipoib {

struct PkeyEntry {
  Pkey pkey{};
  uint16_t index = 0;

  bool operator==(const PkeyEntry&) const = default;
};

}  // namespace ipoib
