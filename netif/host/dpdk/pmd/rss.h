// Receive side scaling as NICs do it: a Toeplitz hash of a packet's addresses and ports, and a
// table from its low bits to a queue. It never changes once made, so threads may share one.
#pragma once

#include <rte_ethdev.h>

#include "datapath/wire/ip.h"

namespace ipoib::dpdk {

struct RssSettings {
  static constexpr size_t kKeySize = 40;
  static constexpr size_t kTableSize = 128;
  static constexpr uint64_t kAllTypes =
      RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_FRAG_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_TCP |
      RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV4_OTHER | RTE_ETH_RSS_IPV6 |
      RTE_ETH_RSS_FRAG_IPV6 | RTE_ETH_RSS_NONFRAG_IPV6_TCP | RTE_ETH_RSS_NONFRAG_IPV6_UDP |
      RTE_ETH_RSS_NONFRAG_IPV6_OTHER;

  // RTE_ETH_RSS_ flags. With none, all goes to queue 0.
  uint64_t types = 0;
  // The key of Microsoft's specification, which most NICs start with.
  std::array<uint8_t, kKeySize> key{0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67,
                                    0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb,
                                    0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30,
                                    0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa};
  std::array<uint8_t, kTableSize> table{};
};

// Takes its types, and its key if it has one. Throws Error for a key of another size.
void update(RssSettings& settings, const rte_eth_rss_conf& conf);

class Rss {
 public:
  explicit Rss(const RssSettings& settings);

  // Nothing for a packet of a type that is not hashed.
  std::optional<uint32_t> hash(Bytes packet, const IpHeader& ip) const;
  unsigned queue_of(uint32_t hash) const { return settings_.table[hash % RssSettings::kTableSize]; }

 private:
  // Two IPv6 addresses and two ports.
  static constexpr size_t kLongestInput = 36;

  // `at` is where the bytes stand in the input.
  uint32_t hash_part(Bytes bytes, size_t at) const;

  RssSettings settings_;
  // The hash is linear, so each byte's part of it can be looked up.
  std::array<std::array<uint32_t, 256>, kLongestInput> parts_{};
};

}  // namespace ipoib::dpdk
