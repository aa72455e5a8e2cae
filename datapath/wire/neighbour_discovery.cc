#include "datapath/wire/neighbour_discovery.h"

#include "datapath/wire/icmp.h"

namespace ipoib {
namespace {

constexpr uint8_t kSourceOption = 1;
constexpr uint8_t kTargetOption = 2;
constexpr size_t kOptionUnit = 8;
constexpr size_t kCodeAt = 1;
constexpr size_t kFlagsAt = 4;
constexpr uint8_t kRouter = 0x80;
constexpr uint8_t kSolicited = 0x40;
constexpr uint8_t kOverride = 0x20;
constexpr size_t kTargetIpAt = 8;
constexpr size_t kNeighbourMessageSize = 24;

template <typename Hardware>
constexpr size_t kOptionSize = round_up(2 + Hardware::kSize, kOptionUnit);
// InfiniBand's padding comes before the address.
template <typename Hardware>
constexpr size_t kAddressAt = kOptionSize<Hardware> - Hardware::kSize;

static_assert(kNdGrowth == 2 * kOptionSize<LinkAddress>);

size_t size_before_options(NdType type) {
  switch (type) {
    case NdType::kRouterSolicitation: return 8;
    case NdType::kRouterAdvertisement: return 16;
    case NdType::kRedirect: return 40;
    default: return kNeighbourMessageSize;
  }
}

// False if an option has no length or overruns the message.
template <typename Visit>
bool visit_options(Bytes options, Visit visit) {
  while (!options.empty()) {
    const size_t size = options.size() >= 2 ? options[1] * kOptionUnit : 0;
    if (size == 0 || size > options.size()) return false;
    visit(options.first(size));
    options = options.subspan(size);
  }
  return true;
}

bool is_link_option(Bytes option) {
  return option[0] == kSourceOption || option[0] == kTargetOption;
}

size_t write_option(MutableBytes out, uint8_t type, Bytes address) {
  const size_t size = round_up(2 + address.size(), kOptionUnit);
  std::ranges::fill(out.first(size), 0);
  out[0] = type;
  store8(out, 1, size / kOptionUnit);
  store_bytes(out, size - address.size(), address);
  return size;
}

size_t write_option(MutableBytes out, uint8_t type, const std::optional<Mac>& mac) {
  return mac ? write_option(out, type, mac->bytes) : 0;
}

size_t write_option(MutableBytes out, uint8_t type, const std::optional<LinkAddress>& address) {
  return address ? write_option(out, type, address->bytes()) : 0;
}

void write_neighbour_message(MutableBytes out, const IpAddress& source,
                             const IpAddress& destination, NdType type, uint8_t flags,
                             const IpAddress& target, const Mac& mac) {
  const size_t at = write_ip_header(out, source, destination, IpProtocol::kIcmpv6,
                                    kEthernetNdSize - ipv6::kHeaderSize);
  store64(out, at, uint64_t{raw(type)} << 56U | uint64_t{flags} << 24U);
  store_bytes(out, at + kTargetIpAt, target.bytes());
  write_option(out.subspan(at + kNeighbourMessageSize),
               type == NdType::kNeighbourSolicitation ? kSourceOption : kTargetOption, mac.bytes);
  seal_icmpv6(out.first(kEthernetNdSize), at);
}

}  // namespace

bool is_neighbour_discovery(Bytes packet, const IpHeader& header) {
  if (!header.is_v6 || !header.carries(IpProtocol::kIcmpv6)) return false;
  const Bytes message = header.transport(packet);
  return !message.empty() && NdType{message[0]} >= NdType::kRouterSolicitation &&
         NdType{message[0]} <= NdType::kRedirect;
}

template <typename Hardware>
std::optional<NdMessage<Hardware>> NdMessage<Hardware>::parse(Bytes packet,
                                                              const IpHeader& header) {
  if (!is_neighbour_discovery(packet, header)) return std::nullopt;
  const Bytes bytes = header.transport(packet);
  NdMessage message{.type = NdType{bytes[0]}};
  const size_t options_at = size_before_options(message.type);
  if (bytes.size() < options_at || bytes[kCodeAt] != 0 || packet[ipv6::kHopLimitAt] != 255 ||
      !header.transport_checksum_is_valid(packet)) {
    return std::nullopt;
  }
  if (options_at >= kNeighbourMessageSize) {
    message.target_ip = IpAddress::v6(load_array<16>(bytes, kTargetIpAt));
  }
  if (message.type == NdType::kNeighbourAdvertisement) {
    message.is_from_router = (bytes[kFlagsAt] & kRouter) != 0;
    message.overrides = (bytes[kFlagsAt] & kOverride) != 0;
  }

  bool sizes_match = true;
  const bool well_formed = visit_options(bytes.subspan(options_at), [&](Bytes option) {
    if (!is_link_option(option)) return;
    sizes_match &= option.size() == kOptionSize<Hardware>;
    auto& address =
        option[0] == kSourceOption ? message.addresses.source : message.addresses.target;
    if (sizes_match && !address) address = Hardware::parse(option, kAddressAt<Hardware>);
  });
  if (!well_formed || !sizes_match) return std::nullopt;
  return message;
}

template <typename Hardware>
size_t rewrite_nd(MutableBytes out, Bytes packet, const IpHeader& header,
                  const NdAddresses<Hardware>& addresses) {
  const Bytes message = header.transport(packet);
  const size_t options_at = size_before_options(NdType{message[0]});
  size_t size = header.transport_at + options_at;
  store_bytes(out, 0, packet.first(size));
  size += write_option(out.subspan(size), kSourceOption, addresses.source);
  size += write_option(out.subspan(size), kTargetOption, addresses.target);
  visit_options(message.subspan(options_at), [&](Bytes option) {
    if (is_link_option(option)) return;
    store_bytes(out, size, option);
    size += option.size();
  });
  set_ip_length(out, size);
  seal_icmpv6(out.first(size), header.transport_at);
  return size;
}

void write_solicitation(MutableBytes out, const IpAddress& source, const Mac& source_mac,
                        const IpAddress& target) {
  write_neighbour_message(out, source, solicited_node_group(target), NdType::kNeighbourSolicitation,
                          0, target, source_mac);
}

void write_unsolicited_advertisement(MutableBytes out, const IpAddress& target,
                                     const Mac& target_mac, bool is_router) {
  write_neighbour_message(out, target, kAllNodes, NdType::kNeighbourAdvertisement,
                          is_router ? kRouter | kOverride : kOverride, target, target_mac);
}

void write_solicited_advertisement(MutableBytes out, const IpAddress& target, const Mac& target_mac,
                                   const IpAddress& asker) {
  write_neighbour_message(out, target, asker, NdType::kNeighbourAdvertisement,
                          kSolicited | kOverride, target, target_mac);
}

template struct NdMessage<Mac>;
template struct NdMessage<LinkAddress>;
template size_t rewrite_nd(MutableBytes, Bytes, const IpHeader&, const NdAddresses<Mac>&);
template size_t rewrite_nd(MutableBytes, Bytes, const IpHeader&, const NdAddresses<LinkAddress>&);

}  // namespace ipoib
