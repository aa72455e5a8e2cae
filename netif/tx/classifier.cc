#include "netif/tx/classifier.h"

#include "netif/offload/gso.h"

namespace ipoib {

static_assert(std::max({kNdGrowth, IpoibArp::kSize, DhcpMessage::kGrowth}) <=
              PacketPool::kLeastTailroom);

namespace {

bool is_plain_transport(Bytes packet, const IpHeader& ip) {
  return ip.protocol == IpProtocol::kTcp ||
         (ip.protocol == IpProtocol::kUdp && !DhcpMessage::may_be_in(packet, ip));
}

}  // namespace

// Read in place, since each copy of fields that were just written stalls the processor.
Outbound::Frame::Frame(Packet& whole) : packet(whole) {
  const Bytes bytes = packet.bytes();
  copy_apart(ethernet.destination.bytes, bytes.first(Mac::kSize));
  copy_apart(ethernet.source.bytes, bytes.subspan(Mac::kSize, Mac::kSize));
  ethernet.type = EtherType{load16(bytes, 2 * Mac::kSize)};
}

// ARP and ND may come from one MAC and ask for traffic at another, as VRRP's do.
const Mac& Outbound::Frame::speaker() const {
  const Mac* named = arp ? &arp->sender : nullptr;
  if (nd) {
    const std::optional<Mac>& option =
        nd->type == NdType::kNeighbourAdvertisement ? nd->addresses.target : nd->addresses.source;
    if (option) named = &*option;
  }
  return named != nullptr && named->names_an_interface() ? *named : ethernet.source;
}

Outbound::Fate Outbound::translate(Packet& packet, Origin origin, TimePoint now) {
  if (packet.bytes().size() < EthernetHeader::kSize) return drop(Drop::kTxMalformed);
  Frame frame(packet);
  const EthernetHeader& ethernet = frame.ethernet;
  const EtherType type = ethernet.type;
  if (type != EtherType::kArp && type != EtherType::kIpv4 && type != EtherType::kIpv6) {
    return drop_foreign(ethernet, now);
  }
  if (!parse(frame)) return drop(Drop::kTxMalformed);

  Endpoint* from = endpoints_.find(frame.speaker());
  if (from == nullptr) {
    Drop refusal{};
    from = admit(frame.speaker(), refusal, now);
    if (from == nullptr) return drop(refusal);
  }
  if (from->channel == nullptr) return Fate::kTooEarly;

  PacketMeta& meta = packet.meta();
  if (ethernet.destination == kLinkMac) {
    take_for_link(frame, *from, now);
    return Fate::kEnded;
  }
  if (origin == Origin::kHost && from->is_snooped) study(frame, *from, now);
  if (meta.ip && reports_membership(frame.payload(), *meta.ip)) {
    bridge_.snooper.take_report(frame.payload(), *meta.ip, now);
    if (from == &endpoints_.host()) host_.note_membership_report();
  } else if (meta.ip && ethernet.destination.is_multicast()) {
    bridge_.local_groups.note_sent(meta.ip->destination(frame.payload()), now);
  }

  meta.endpoint = from->address.id.qpn;
  meta.next_hop = ethernet.destination;
  meta.is_arp_or_nd = frame.arp || frame.nd;
  packet.trim_front(EthernetHeader::kSize - kIpoibHeaderSize);
  write_ipoib_header(packet.bytes(), type);
  if (frame.arp) {
    translate_arp(packet, *frame.arp, *from);
  } else if (frame.nd) {
    translate_nd(packet, *frame.nd, *from);
  } else if (DhcpMessage::may_be_in(payload_of(packet), *meta.ip)) {
    translate_dhcp(packet, from->mac);
  }
  return Fate::kTranslated;
}

[[gnu::flatten]] void Outbound::translate_followers(const RawHeader& header, PacketList& frames,
                                                    PacketList& translated) {
  const auto next_is_addressed_alike = [&] {
    return !frames.empty() && frames.front().bytes().size() >= header.size() &&
           std::memcmp(frames.front().bytes().data(), header.data(), header.size()) == 0;
  };
  if (!next_is_addressed_alike()) return;
  const PacketBuffer& leader = translated.last_buffer();
  const Bytes leader_packet = leader.contents.subspan(kIpoibHeaderSize);
  if (!leader.meta.ip || !is_plain_transport(leader_packet, *leader.meta.ip)) return;
  const IpAddress source = leader.meta.ip->source(leader_packet);
  const EtherType type = leader.meta.ip->ether_type();

  do {
    const Packet& frame = frames.front();
    PacketMeta& meta = frame.meta();
    const Bytes packet = frame.bytes().subspan(header.size());
    IpHeader::parse_into(meta.ip, packet, type);
    if (!meta.ip || !is_plain_transport(packet, *meta.ip) ||
        !source.has_bytes(meta.ip->source_bytes(packet)) ||
        !offload_suits(meta.offload, packet, *meta.ip)) {
      return;
    }
    meta.endpoint = leader.meta.endpoint;
    copy_apart(meta.next_hop.bytes, Bytes(header).first(Mac::kSize));
    frame.resize(header.size() + meta.ip->length);
    frame.trim_front(header.size() - kIpoibHeaderSize);
    write_ipoib_header(frame.bytes(), type);
    translated.push(frames.pop());
  } while (next_is_addressed_alike());
}

// False for a malformed packet. It may be done twice.
bool Outbound::parse(Frame& frame) {
  PacketMeta& meta = frame.packet.meta();
  if (frame.ethernet.type == EtherType::kArp) {
    frame.arp = EthernetArp::parse(frame.payload());
    return frame.arp.has_value();
  }
  IpHeader::parse_into(meta.ip, frame.payload(), frame.ethernet.type);
  if (!meta.ip || !offload_suits(meta.offload, frame.payload(), *meta.ip)) return false;
  frame.packet.resize(EthernetHeader::kSize + meta.ip->length);
  if (!is_neighbour_discovery(frame.payload(), *meta.ip)) return true;

  complete_checksum(frame.payload(), meta.offload);
  frame.nd = NdMessage<Mac>::parse(frame.payload(), *meta.ip);
  return frame.nd && meta.ip->length <= kLongestNd;
}

Outbound::Fate Outbound::drop(Drop reason) {
  counters_.add(reason);
  return Fate::kEnded;
}

Outbound::Fate Outbound::drop_foreign(const EthernetHeader& ethernet, TimePoint now) {
  // A hypervisor sends RARP for a guest that has just moved in, whose groups we must find.
  if (ethernet.type == EtherType::kReverseArp && control_.broadcast() != nullptr) {
    bridge_.snooper.ask_everyone(now);
  }
  const bool is_tagged =
      ethernet.type == EtherType::kVlan || ethernet.type == EtherType::kServiceVlan;
  return drop(is_tagged ? Drop::kTxVlan : Drop::kTxNotIp);
}

// If the result is null, `refusal` says why.
Endpoint* Outbound::admit(const Mac& mac, Drop& refusal, TimePoint now) {
  if (!mac.names_an_interface()) {
    refusal = Drop::kTxMalformed;
  } else if (mac == kUnknownSenderMac || mac == kLinkMac || neighbours_.find(mac) != nullptr ||
             endpoints_.find_by_any_name(mac) != nullptr) {
    // It came from the fabric, so some Ethernet is bridged to the fabric twice.
    refusal = Drop::kTxLooped;
  } else if (control_.broadcast() == nullptr) {
    refusal = Drop::kTxNoCarrier;
  } else {
    refusal = Drop::kTxTooManyGuests;
    return endpoints_.admit(mac, now);
  }
  return nullptr;
}

void Outbound::take_for_link(const Frame& frame, Endpoint& from, TimePoint now) {
  counters_.add(Count::kTxLocal);
  from.heard_at = now;
  if (frame.arp && frame.arp->operation == ArpOperation::kReply) {
    note_answer(from, frame.arp->sender_ip, false, now);
  } else if (frame.nd && frame.nd->overrides) {
    // One that does not override is for an anycast address, or by proxy.
    note_answer(from, frame.nd->target_ip, frame.nd->is_from_router, now);
  } else if (frame.nd) {
    answer_as_link(host_, from.mac, frame.packet.meta().ip->source(frame.payload()), *frame.nd,
                   counters_);
  }
}

void Outbound::note_answer(Endpoint& from, const IpAddress& address, bool is_router,
                           TimePoint now) {
  if (&from == &endpoints_.host()) host_addresses_.note_answer(address, is_router, now);
  bridge_.addresses.note_answer(from, address, is_router, now);
  prober_.note_answer(from, address);
}

void Outbound::study(const Frame& frame, Endpoint& from, TimePoint now) {
  from.heard_at = now;
  const auto& ip = frame.packet.meta().ip;
  if (frame.arp || frame.nd) {
    const IpAddress source = ip ? ip->source(frame.payload()) : frame.arp->sender_ip;
    bridge_.addresses.note_resolving(from, source, now);
  } else if (!GuestAddresses::is_familiar(from.study, ip->source_bytes(frame.payload()), now)) {
    bridge_.addresses.note_sent(from, ip->source(frame.payload()), frame.ethernet.destination, now);
  }
}

void Outbound::translate_arp(Packet& packet, const EthernetArp& arp, const Endpoint& from) const {
  packet.resize(kIpoibHeaderSize + IpoibArp::kSize);
  IpoibArp{.operation = arp.operation,
           .sender = from.address,
           .sender_ip = arp.sender_ip,
           .target = address_of(arp.target).value_or(LinkAddress{}),
           .target_ip = arp.target_ip}
      .write(payload_of(packet));
  packet.meta().offload = {};
}

void Outbound::translate_nd(Packet& packet, const NdMessage<Mac>& message,
                            const Endpoint& from) const {
  IpHeader& ip = *packet.meta().ip;
  NdAddresses<LinkAddress> addresses;
  if (message.addresses.source) addresses.source = from.address;
  if (const auto target = message.addresses.target) {
    // Only a redirect names another interface.
    addresses.target = message.type == NdType::kRedirect ? address_of(*target) : from.address;
  }
  std::array<uint8_t, kLongestNd + kNdGrowth> rewritten;
  const size_t size = rewrite_nd(rewritten, payload_of(packet), ip, addresses);
  packet.resize(kIpoibHeaderSize + size);
  store_bytes(payload_of(packet), 0, Bytes(rewritten).first(size));
  ip.length = static_cast<uint32_t>(size);
}

void Outbound::translate_dhcp(Packet& packet, const Mac& source) {
  PacketMeta& meta = packet.meta();
  complete_checksum(payload_of(packet), meta.offload);
  auto message = DhcpMessage::parse(packet.room().subspan(kIpoibHeaderSize), *meta.ip);
  if (!message || !bridge_.dhcp.to_fabric(*message, source, meta.next_hop)) return;
  meta.ip->length = message->seal();
  packet.resize(kIpoibHeaderSize + meta.ip->length);
}

std::optional<LinkAddress> Outbound::address_of(const Mac& mac) const {
  if (const Neighbour* neighbour = neighbours_.find(mac)) return neighbour->address;
  const Endpoint* endpoint = endpoints_.find(mac);
  if (endpoint == nullptr || endpoint->channel == nullptr) return std::nullopt;
  return endpoint->address;
}

}  // namespace ipoib
