// The common header of a management datagram (IBA 13.4).
#pragma once

#include <optional>

#include "datapath/wire/bytes.h"

namespace ipoib {

inline constexpr size_t kMadSize = 256;
using Mad = std::array<uint8_t, kMadSize>;

struct MadHeader {
  static constexpr size_t kSize = 24;

  uint8_t management_class = 0;
  uint8_t class_version = 0;
  uint8_t method = 0;
  uint16_t status = 0;
  uint64_t transaction = 0;
  uint16_t attribute = 0;

  static std::optional<MadHeader> parse(Bytes mad);
  void write(Mad& mad) const;
};

}  // namespace ipoib
