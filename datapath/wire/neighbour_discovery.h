// IPv6 neighbour discovery (RFC 4861), with link-layer options in Ethernet's form (RFC 2464 6)
// and in InfiniBand's (RFC 4391 9.3).
#pragma once

#include "datapath/wire/ethernet.h"
#include "datapath/wire/ip.h"

namespace ipoib {

enum class NdType : uint8_t {
  kRouterSolicitation = 133,
  kRouterAdvertisement = 134,
  kNeighbourSolicitation = 135,
  kNeighbourAdvertisement = 136,
  kRedirect = 137,
};

bool is_neighbour_discovery(Bytes packet, const IpHeader& header);

// The link-layer addresses that a message carries.
template <typename Hardware>
struct NdAddresses {
  std::optional<Hardware> source{};
  std::optional<Hardware> target{};
};

template <typename Hardware>
struct NdMessage {
  NdType type{};
  // Unspecified in a router solicitation or advertisement.
  IpAddress target_ip{};
  NdAddresses<Hardware> addresses{};
  // The flags of a neighbour advertisement.
  bool is_from_router = false;
  bool overrides = false;

  // Nothing if the hop limit, the code, the checksum or the length of any option is wrong.
  static std::optional<NdMessage> parse(Bytes packet, const IpHeader& header);
};

// The most by which rewriting makes a message longer.
inline constexpr size_t kNdGrowth = 48;

// Copies a message that parse() accepted to `out`, with `addresses` in place of its link-layer
// options. Returns the new size.
template <typename Hardware>
size_t rewrite_nd(MutableBytes out, Bytes packet, const IpHeader& header,
                  const NdAddresses<Hardware>& addresses);

// Each writes a whole IPv6 packet in Ethernet's form.
inline constexpr size_t kEthernetNdSize = ipv6::kHeaderSize + 32;
void write_solicitation(MutableBytes out, const IpAddress& source, const Mac& source_mac,
                        const IpAddress& target);
void write_unsolicited_advertisement(MutableBytes out, const IpAddress& target,
                                     const Mac& target_mac, bool is_router);
void write_solicited_advertisement(MutableBytes out, const IpAddress& target, const Mac& target_mac,
                                   const IpAddress& asker);

}  // namespace ipoib
