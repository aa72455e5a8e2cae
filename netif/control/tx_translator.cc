#include "netif/control/tx_translator.h"

#include "datapath/wire/icmp.h"
#include "netif/offload/gso.h"

namespace ipoib {

static_assert(std::max({kNdGrowth, IpoibArp::kSize, DhcpMessage::kGrowth}) <=
              PacketPool::kLeastTailroom);

void TxTranslator::load(const PacketMeta& meta, Bytes payload) {
  meta_ = meta;
  payload_size_ = payload.size();
  write_ipoib_header(buffer_, meta.ip ? meta.ip->ether_type() : EtherType::kArp);
  store_bytes(buffer_, kIpoibHeaderSize, payload);
}

void TxTranslator::handle_punt(const PacketMeta& meta, Bytes packet, TimePoint now) {
  Endpoint& from = *tables_.endpoints.find(meta.endpoint);
  // It is from the last guest in this place.
  if (!from.has_queue_pair()) return tables_.counters.add(Drop::kTxFlushed);
  load(meta, packet.subspan(kIpoibHeaderSize));
  if (meta.exceeded_mtu != 0) return report_too_big(from);
  if (meta.next_hop == kLinkMac) return handle_for_link(from, now);
  snoop(from, now);
  translate_and_inject(from, now);
}

void TxTranslator::originate(Bytes frame, TimePoint now) {
  tables_.counters.add(Count::kTxGenerated);
  const EthernetHeader ethernet = *EthernetHeader::parse(frame);
  const Endpoint* from = tables_.endpoints.find(ethernet.source);
  // Its guest has been evicted, or the host has changed its MAC.
  if (from == nullptr || !from->has_queue_pair())
    return tables_.counters.add(Drop::kTxTooManyGuests);
  const Bytes packet = frame.subspan(EthernetHeader::kSize);
  const auto ip = IpHeader::parse(packet, ethernet.type);
  load({.endpoint = from->id,
        .next_hop = ethernet.destination,
        .ip = ip,
        .is_arp_or_nd = !ip || is_neighbour_discovery(packet, *ip)},
       packet);
  translate_and_inject(*from, now);
}

void TxTranslator::handle_for_link(Endpoint& from, TimePoint now) {
  tables_.counters.add(Count::kTxLocal);
  tables_.endpoints.note_heard(from, now);
  if (!meta_.is_arp_or_nd) return;
  if (!meta_.ip) {
    const EthernetArp arp = *EthernetArp::parse(payload());
    if (arp.operation == ArpOperation::kReply) note_answer(from, arp.sender_ip, false, now);
    return;
  }
  const auto nd = *NdMessage<Mac>::parse(payload(), *meta_.ip);
  // An advertisement that does not override is for an anycast address, or by proxy.
  if (nd.overrides) return note_answer(from, nd.target_ip, nd.is_from_router, now);
  answer_as_link(tables_.queues, from.mac, meta_.ip->source(payload()), nd);
}

void TxTranslator::note_answer(Endpoint& from, const IpAddress& address, bool is_router,
                               TimePoint now) {
  if (&from == &tables_.endpoints.host())
    tables_.host_addresses.note_answer(address, is_router, now);
  tables_.guest_addresses.note_answer(from, address, is_router, now);
  tables_.prober.note_answer(from, address);
}

void TxTranslator::snoop(Endpoint& from, TimePoint now) {
  const auto& ip = meta_.ip;
  if (meta_.is_arp_or_nd && from.is_snooped) {
    const IpAddress source = ip ? ip->source(payload()) : EthernetArp::parse(payload())->sender_ip;
    tables_.guest_addresses.note_resolving(from, source, now);
  } else if (ip && reports_membership(payload(), *ip)) {
    tables_.snooper.handle_report(from.id, payload(), *ip, now);
    if (&from == &tables_.endpoints.host()) tables_.host.note_membership_report();
  }
}

void TxTranslator::report_too_big(const Endpoint& to) {
  std::array<uint8_t, EthernetHeader::kSize + kLargestIcmpError> frame;
  const size_t size = write_too_big(MutableBytes(frame).subspan(EthernetHeader::kSize), payload(),
                                    *meta_.ip, to.address.id.gid.guid(), meta_.exceeded_mtu);
  if (size == 0) return;
  EthernetHeader{to.mac, meta_.next_hop.is_multicast() ? kUnknownSenderMac : meta_.next_hop,
                 meta_.ip->ether_type()}
      .write(frame);
  tables_.queues.tell_host(Bytes(frame).first(EthernetHeader::kSize + size),
                           Count::kTxTooBigErrors);
}

void TxTranslator::translate_and_inject(const Endpoint& from, TimePoint now) {
  if (meta_.is_arp_or_nd) {
    meta_.ip ? translate_nd(from) : translate_arp(from);
  } else if (DhcpMessage::may_be_in(payload(), *meta_.ip)) {
    translate_dhcp(from);
  }
  const Bytes packet = buffer_.first(kIpoibHeaderSize + payload_size_);
  // This spares the queue a question, and lets unicast ARP or ND name an unknown MAC's neighbour.
  resolver_.answer(from.queue, HopRequest::of(meta_, packet), now);
  tables_.queues.inject(from.queue, meta_, packet);
}

void TxTranslator::translate_arp(const Endpoint& from) {
  const EthernetArp arp = *EthernetArp::parse(payload());
  payload_size_ = IpoibArp::kSize;
  IpoibArp{.operation = arp.operation,
           .sender = from.address,
           .sender_ip = arp.sender_ip,
           .target = address_of(arp.target).value_or(LinkAddress{}),
           .target_ip = arp.target_ip}
      .write(payload());
  meta_.offload = {};
}

void TxTranslator::translate_nd(const Endpoint& from) {
  const auto message = *NdMessage<Mac>::parse(payload(), *meta_.ip);
  NdAddresses<LinkAddress> addresses;
  if (message.addresses.source) addresses.source = from.address;
  if (const auto target = message.addresses.target) {
    // Only a redirect names another interface.
    addresses.target = message.type == NdType::kRedirect ? address_of(*target) : from.address;
  }
  std::array<uint8_t, kLongestNd + kNdGrowth> rewritten;
  payload_size_ = rewrite_nd(rewritten, payload(), *meta_.ip, addresses);
  store_bytes(payload(), 0, Bytes(rewritten).first(payload_size_));
  meta_.ip->length = static_cast<uint32_t>(payload_size_);
}

void TxTranslator::translate_dhcp(const Endpoint& from) {
  complete_checksum(payload(), meta_.offload);
  auto message = DhcpMessage::parse(buffer_.subspan(kIpoibHeaderSize), *meta_.ip);
  if (!message || !tables_.dhcp.to_fabric(*message, from.mac, meta_.next_hop)) return;
  payload_size_ = meta_.ip->length = message->seal();
}

std::optional<LinkAddress> TxTranslator::address_of(const Mac& mac) const {
  if (const Neighbour* neighbour = tables_.neighbours.find(mac)) return neighbour->address;
  const Endpoint* endpoint = tables_.endpoints.find(mac);
  if (endpoint == nullptr || !endpoint->has_queue_pair()) return std::nullopt;
  return endpoint->address;
}

}  // namespace ipoib
