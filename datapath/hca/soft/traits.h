// What kind of hardware a soft fabric stands for, and so what its SA answers. It is one word of
// shared memory, in which zero is the default and every value is valid.
#pragma once

#include "datapath/wire/identifiers.h"

namespace ipoib::soft {

inline constexpr uint8_t kPortMtu = kLargestIbMtuCode;
inline constexpr uint8_t kPortRate = 16;  // 100 Gbit/s
// With more, the last ports would have multicast LIDs.
inline constexpr uint8_t kLargestLmc = 5;

struct Traits {
  // Of unicast paths. Above 0 their packets need a GRH, and above 1 they count as routed.
  uint8_t hop_limit = 0;
  uint8_t lmc = 0;
  // Codes for decode_mtu() and decode_rate(). A path's rate of 0 stands for the ports'.
  uint8_t path_mtu = kPortMtu;
  uint8_t port_rate = kPortRate;
  uint8_t path_rate = 0;
  // A receiver's link is as slow as its process, so datagrams wait in their senders' queues.
  bool is_congested = false;

  bool operator==(const Traits&) const = default;

  constexpr uint32_t encode() const {
    return uint32_t{hop_limit} | uint32_t{lmc} << 8U | (uint32_t{path_mtu} ^ kPortMtu) << 11U |
           (uint32_t{port_rate} ^ kPortRate) << 14U | uint32_t{path_rate} << 19U |
           (is_congested ? 1U : 0U) << 24U;
  }

  static constexpr Traits decode(uint32_t word) {
    const auto field = [word](unsigned at, unsigned bits, unsigned zero = 0) {
      return static_cast<uint8_t>((word >> at & ((1U << bits) - 1)) ^ zero);
    };
    return {.hop_limit = field(0, 8),
            .lmc = std::min(field(8, 3), kLargestLmc),
            .path_mtu = std::max<uint8_t>(field(11, 3, kPortMtu), 1),
            .port_rate = field(14, 5, kPortRate),
            .path_rate = field(19, 5),
            .is_congested = field(24, 1) != 0};
  }

  // The code that the SA gives. No path is faster than its ports.
  uint8_t slowest_rate() const {
    const double path = decode_rate(path_rate);
    return path != 0 && path < decode_rate(port_rate) ? path_rate : port_rate;
  }
};

static_assert(Traits{}.encode() == 0 && Traits::decode(0) == Traits{});

}  // namespace ipoib::soft
