#include "netif/outbound.h"

#include "datapath/wire/arp.h"
#include "datapath/wire/icmp.h"
#include "datapath/wire/neighbour_discovery.h"
#include "netif/offload/planner.h"

namespace ipoib {

static_assert(kNdGrowth <= PacketPool::kLeastTailroom &&
              IpoibArp::kSize <= PacketPool::kLeastTailroom);

std::optional<Drop> Outbound::translate(Packet& packet) const {
  const auto ethernet = EthernetHeader::parse(packet.bytes());
  if (!ethernet) return Drop::kTxMalformed;
  const EtherType type = ethernet->type;
  if (type == EtherType::kVlan || type == EtherType::kServiceVlan) return Drop::kTxVlan;
  if (type != EtherType::kArp && type != EtherType::kIpv4 && type != EtherType::kIpv6) {
    return Drop::kTxNotIp;
  }
  const Endpoint* from = endpoints_.find(ethernet->source);
  if (from == nullptr) return Drop::kTxForeignSource;

  packet.notes().endpoint = from->address.id.qpn;
  packet.notes().next_hop = ethernet->destination;
  packet.trim_front(EthernetHeader::kSize - kIpoibHeaderSize);
  write_ipoib_header(packet.bytes(), type);
  const bool is_sound =
      type == EtherType::kArp ? translate_arp(packet, *from) : translate_ip(packet, type, *from);
  return is_sound ? std::nullopt : std::optional(Drop::kTxMalformed);
}

bool Outbound::translate_arp(Packet& packet, const Endpoint& from) const {
  const auto arp = EthernetArp::parse(payload_of(packet));
  if (!arp) return false;
  packet.resize(kIpoibHeaderSize + IpoibArp::kSize);
  IpoibArp{.operation = arp->operation,
           .sender = from.address,
           .sender_ip = arp->sender_ip,
           .target = address_of(arp->target, from).value_or(LinkAddress{}),
           .target_ip = arp->target_ip}
      .write(payload_of(packet));
  packet.notes().offload = {};
  packet.notes().resolves_addresses = true;
  return true;
}

bool Outbound::translate_ip(Packet& packet, EtherType type, const Endpoint& from) const {
  PacketNotes& notes = packet.notes();
  notes.ip = IpHeader::parse(payload_of(packet), type);
  if (!notes.ip || !offload_suits(notes.offload, payload_of(packet), *notes.ip)) return false;
  packet.resize(kIpoibHeaderSize + notes.ip->length);

  if (reports_membership(payload_of(packet), *notes.ip)) host_.note_membership_report();
  return !is_neighbour_discovery(payload_of(packet), *notes.ip) || translate_nd(packet, from);
}

bool Outbound::translate_nd(Packet& packet, const Endpoint& from) const {
  PacketNotes& notes = packet.notes();
  complete_checksum(payload_of(packet), notes.offload);
  const auto message = NdMessage<Mac>::parse(payload_of(packet), *notes.ip);
  if (!message || notes.ip->length > kLongestNd) return false;

  NdAddresses<LinkAddress> addresses;
  if (message->addresses.source) addresses.source = from.address;
  if (const auto target = message->addresses.target) {
    // Only a redirect names another interface.
    addresses.target =
        message->type == NdType::kRedirect ? address_of(*target, from) : from.address;
  }
  std::array<uint8_t, kLongestNd + kNdGrowth> rewritten;
  const size_t size = rewrite_nd(rewritten, payload_of(packet), *notes.ip, addresses);
  packet.resize(kIpoibHeaderSize + size);
  store_bytes(payload_of(packet), 0, Bytes(rewritten).first(size));
  notes.ip->length = static_cast<uint32_t>(size);
  notes.resolves_addresses = true;
  return true;
}

std::optional<LinkAddress> Outbound::address_of(const Mac& mac, const Endpoint& from) const {
  if (mac == from.mac) return from.address;
  const Neighbour* neighbour = neighbours_.find(mac);
  return neighbour != nullptr ? std::optional(neighbour->address) : std::nullopt;
}

}  // namespace ipoib
