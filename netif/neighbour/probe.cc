#include "netif/neighbour/probe.h"

#include "datapath/wire/arp.h"
#include "netif/host/synthetic_macs.h"

namespace ipoib {
namespace {

// The one that goes with kLinkMac (RFC 2464 5).
constexpr IpAddress kLinkIpv6 =
    IpAddress::v6({0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x0c, 0, 0, 0xff, 0xfe, 0, 0, 1});

}  // namespace

MutableBytes NeighbourProbe::write(MutableBytes room) const {
  const MutableBytes message = room.subspan(EthernetHeader::kSize);
  if (!target.is_v6()) {
    EthernetHeader{to.value_or(kBroadcastMac), asker, EtherType::kArp}.write(room);
    EthernetArp{.sender = asker, .sender_ip = source, .target_ip = target}.write(message);
    return room.first(EthernetHeader::kSize + EthernetArp::kSize);
  }
  const IpAddress group = source == target ? kAllNodes : solicited_node_group(target);
  EthernetHeader{to.value_or(multicast_mac(group)), asker, EtherType::kIpv6}.write(room);
  if (source == target) {
    write_unsolicited_advertisement(message, target, asker, is_router);
  } else {
    write_solicitation(message, source, asker, target);
  }
  return room.first(kLargestFrame);
}

std::optional<IpAddress> closest_to(const IpAddress& target, std::span<const IpAddress> sources) {
  const auto best = std::ranges::max_element(sources, {}, [&target](const IpAddress& source) {
    return std::pair(can_ask_for(source, target), common_prefix_bytes(source, target));
  });
  return best != sources.end() && can_ask_for(*best, target) ? std::optional(*best) : std::nullopt;
}

void tell_host(QueueSet& queues, const NeighbourProbe& probe) {
  std::array<uint8_t, NeighbourProbe::kLargestFrame> room;
  queues.tell_host(probe.write(room));
}

void ask_owner(QueueSet& queues, const std::optional<Mac>& owner, const IpAddress& address,
               const IpAddress& ipv4_source) {
  tell_host(queues, {.asker = kLinkMac,
                     .source = address.is_v6() ? kLinkIpv6 : ipv4_source,
                     .target = address,
                     .to = owner});
}

void answer_as_link(QueueSet& queues, const Mac& owner, const IpAddress& source,
                    const NdMessage<Mac>& message) {
  if (message.type != NdType::kNeighbourSolicitation || message.target_ip != kLinkIpv6) return;
  std::array<uint8_t, NeighbourProbe::kLargestFrame> frame;
  EthernetHeader{owner, kLinkMac, EtherType::kIpv6}.write(frame);
  write_solicited_advertisement(MutableBytes(frame).subspan(EthernetHeader::kSize), kLinkIpv6,
                                kLinkMac, source);
  queues.tell_host(frame);
}

}  // namespace ipoib
