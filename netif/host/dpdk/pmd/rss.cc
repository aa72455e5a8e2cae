#include "netif/host/dpdk/pmd/rss.h"

#include <fmt/format.h>

#include "datapath/base/error.h"

namespace ipoib::dpdk {
namespace {

struct Types {
  uint64_t any, fragment, tcp, udp, other;
};

constexpr Types kIpv4Types{RTE_ETH_RSS_IPV4, RTE_ETH_RSS_FRAG_IPV4, RTE_ETH_RSS_NONFRAG_IPV4_TCP,
                           RTE_ETH_RSS_NONFRAG_IPV4_UDP, RTE_ETH_RSS_NONFRAG_IPV4_OTHER};
constexpr Types kIpv6Types{RTE_ETH_RSS_IPV6, RTE_ETH_RSS_FRAG_IPV6, RTE_ETH_RSS_NONFRAG_IPV6_TCP,
                           RTE_ETH_RSS_NONFRAG_IPV6_UDP, RTE_ETH_RSS_NONFRAG_IPV6_OTHER};

}  // namespace

void update(RssSettings& settings, const rte_eth_rss_conf& conf) {
  settings.types = conf.rss_hf;
  if (conf.rss_key == nullptr) return;
  // Many programs leave the length at zero, since drivers long took it for granted.
  if (conf.rss_key_len != 0 && conf.rss_key_len != RssSettings::kKeySize) {
    throw Error(
        fmt::format("its RSS key has {} bytes, not {}", RssSettings::kKeySize, conf.rss_key_len),
        ExitCode::kUsage);
  }
  std::copy_n(conf.rss_key, RssSettings::kKeySize, settings.key.begin());
}

// Each bit of the input that is set adds the 32 bits of the key that start at its place.
Rss::Rss(const RssSettings& settings) : settings_(settings) {
  for (size_t at = 0; at < kLongestInput; ++at) {
    const uint64_t window = uint64_t{load32(settings.key, at)} << 8U | settings.key[at + 4];
    for (unsigned value = 0; value < 256; ++value) {
      for (unsigned bit = 0; bit < 8; ++bit) {
        if ((value >> bit & 1U) != 0)
          parts_[at][value] ^= static_cast<uint32_t>(window >> (bit + 1));
      }
    }
  }
}

uint32_t Rss::hash_part(Bytes bytes, size_t at) const {
  uint32_t hash = 0;
  for (const uint8_t byte : bytes) hash ^= parts_[at++][byte];
  return hash;
}

std::optional<uint32_t> Rss::hash(Bytes packet, const IpHeader& ip) const {
  constexpr size_t kPortsSize = 4;
  const Types& types = ip.is_v6 ? kIpv6Types : kIpv4Types;
  const uint64_t type = ip.is_fragment                    ? types.fragment
                        : ip.protocol == IpProtocol::kTcp ? types.tcp
                        : ip.protocol == IpProtocol::kUdp ? types.udp
                                                          : types.other;
  if ((settings_.types & (type | types.any)) == 0) return std::nullopt;
  const Bytes addresses = ip.addresses(packet);
  const Bytes transport = ip.transport(packet);
  const bool has_ports =
      (settings_.types & type & (types.tcp | types.udp)) != 0 && transport.size() >= kPortsSize;
  return hash_part(addresses, 0) ^
         (has_ports ? hash_part(transport.first(kPortsSize), addresses.size()) : 0);
}

}  // namespace ipoib::dpdk
