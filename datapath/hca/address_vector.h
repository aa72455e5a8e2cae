// What verbs calls an address vector, in our types.
#pragma once

#include "datapath/wire/identifiers.h"

namespace ipoib {

// The way to another port, or to a group.
struct AddressVector {
  Lid lid{};
  uint8_t service_level = 0;
  // A code for decode_rate(), or 0 for the port's own.
  uint8_t rate = 0;
  // Which of our port's LIDs is the source.
  uint8_t path_bits = 0;
  // Whether packets carry a GRH. Without one, the fields below are unused.
  bool global = false;
  Gid gid{};
  uint32_t flow_label = 0;
  uint8_t hop_limit = 0;
  uint8_t traffic_class = 0;

  bool operator==(const AddressVector&) const = default;
};

}  // namespace ipoib
