#include "netif/control/rx_translator.h"

#include "datapath/wire/icmp.h"

namespace ipoib {
namespace {

using Kind = NeighbourUpdate::Kind;

// The LID at which `address` is, if this datagram came from that very interface.
std::optional<Lid> lid_shown_by(const RxSource& source, const LinkAddress& address) {
  if (source.is_connected || source.qpn != address.id.qpn ||
      (source.grh && source.grh->source.guid() != address.id.gid.guid())) {
    return std::nullopt;
  }
  return source.lid;
}

Kind kind_of(const IpoibArp& arp, const RxSource& source) {
  if (arp.sender_ip == arp.target_ip && source.is_to_group) return Kind::kAnnouncement;
  return arp.operation == ArpOperation::kReply ? Kind::kAnswer : Kind::kQuestion;
}

}  // namespace

void RxTranslator::handle_punt(unsigned queue, RxSource source, MutableBytes frame, TimePoint now) {
  source.lid = port_lid_of(source);
  const EthernetHeader ethernet = *EthernetHeader::parse(frame);
  const MutableBytes payload = frame.subspan(EthernetHeader::kSize);
  Frame parsed{source, ethernet, payload, IpHeader::parse(payload, ethernet.type)};
  // The queue may not have heard of the sender's last ARP or ND yet.
  if (!source.is_connected && !source.grh)
    parsed.ethernet.source = tables_.neighbours.sender_at(source.lid, source.qpn);

  if (parsed.ip && !is_neighbour_discovery(payload, *parsed.ip)) {
    translate_dhcp(parsed);
  } else if (const auto drop = parsed.ip ? translate_nd(parsed, now) : translate_arp(parsed, now)) {
    return tables_.counters.add(*drop);
  }
  parsed.ethernet.write(frame);
  tables_.queues.deliver(queue, frame.first(EthernetHeader::kSize + parsed.payload.size()), source);
}

// A peer may send from any of its port's LIDs.
Lid RxTranslator::port_lid_of(const RxSource& source) const {
  return base_lid(source.lid, tables_.control.port().info.lmc);
}

std::optional<Drop> RxTranslator::translate_arp(Frame& frame, TimePoint now) {
  const auto arp = IpoibArp::parse(frame.payload);
  if (!arp || !arp->sender.names_an_interface()) return Drop::kRxMalformed;
  const NeighbourUpdate seen{arp->sender, arp->sender_ip, lid_shown_by(frame.source, arp->sender),
                             kind_of(*arp, frame.source)};
  const auto sender = tables_.neighbours.learn(seen, now);
  if (!sender) return Drop::kRxMacCollision;
  if (seen.is_hello()) answer_hello(arp->sender.id.gid, *sender);
  if (arp->sender_ip.is_unspecified()) tables_.local_groups.handle_notice(arp->target_ip, now);
  note_claim(arp->sender_ip, arp->sender, now);

  // Linux knows a gratuitous reply by its target being its sender. A request's target is unused.
  Mac target{};
  if (arp->operation == ArpOperation::kReply) {
    target = arp->target.id == arp->sender.id ? *sender
                                              : tables_.endpoints.find(frame.source.endpoint)->mac;
  }
  frame.ethernet.source = *sender;
  frame.payload = frame.payload.first(EthernetArp::kSize);
  EthernetArp{arp->operation, *sender, arp->sender_ip, target, arp->target_ip}.write(frame.payload);
  return std::nullopt;
}

void RxTranslator::note_claim(const IpAddress& address, const LinkAddress& owner, TimePoint now) {
  tables_.guest_addresses.forget(address);
  bond_.note_claim(address, owner.id.gid.guid(), now);
}

// If the peer has restarted, its host and its guests still hold our MACs, which it no longer knows.
void RxTranslator::answer_hello(const Gid& port, const Mac& peer) {
  std::set<Qpn> senders = tables_.neighbours.senders_to(port);
  if (tables_.control.paths().entries().contains(port)) senders.insert(tables_.endpoints.host().id);
  for (const Qpn qpn : senders)
    tables_.announcer.send({.asker = tables_.endpoints.find(qpn)->mac, .to = peer});
  tables_.local_groups.repeat_notices();
  tables_.hops.invalidate(HopTable::kHello);
}

std::optional<Drop> RxTranslator::translate_nd(Frame& frame, TimePoint now) {
  const auto message = NdMessage<LinkAddress>::parse(frame.payload, *frame.ip);
  if (!message || frame.payload.size() > kLongestNd) return Drop::kRxMalformed;
  const auto& [source, target] = message->addresses;
  if ((source && !source->names_an_interface()) || (target && !target->names_an_interface())) {
    return Drop::kRxMalformed;
  }

  NdAddresses<Mac> macs;
  if (source) {
    macs.source = tables_.neighbours.learn({*source, frame.ip->source(frame.payload),
                                            lid_shown_by(frame.source, *source), Kind::kQuestion},
                                           now);
  }
  const bool is_redirect = message->type == NdType::kRedirect;
  if (target) {
    const bool announces =
        message->overrides && frame.source.is_to_group && !message->target_ip.is_unspecified();
    macs.target =
        tables_.neighbours.learn({*target, message->target_ip,
                                  is_redirect ? std::nullopt : lid_shown_by(frame.source, *target),
                                  announces ? Kind::kAnnouncement : Kind::kAnswer},
                                 now);
  }
  if ((source && !macs.source) || (target && !macs.target)) return Drop::kRxMacCollision;
  if (message->overrides) note_claim(message->target_ip, target.value_or(LinkAddress{}), now);
  if (!is_redirect)
    frame.ethernet.source = macs.source.value_or(macs.target.value_or(frame.ethernet.source));

  // Ethernet's options are the shorter, so the result fits where the message was.
  std::array<uint8_t, kLongestNd> rewritten;
  frame.payload = frame.payload.first(rewrite_nd(rewritten, frame.payload, *frame.ip, macs));
  store_bytes(frame.payload, 0, Bytes(rewritten).first(frame.payload.size()));
  return std::nullopt;
}

void RxTranslator::translate_dhcp(const Frame& frame) {
  auto message = DhcpMessage::parse(frame.payload, *frame.ip);
  if (!message) return;
  const Neighbour* sender = tables_.neighbours.find(frame.ethernet.source);
  const IpAddress source = frame.ip->source(frame.payload);
  const bool is_from_elsewhere =
      sender != nullptr && !sender->ips.empty() && tables_.neighbours.find(source) != sender;
  const bool has_passed_nat = message->client_has_address() && message->client_address() != source;
  const bool is_from_router = !frame.source.is_to_group && (is_from_elsewhere || has_passed_nat);
  if (tables_.dhcp.to_host(*message, is_from_router)) message->seal();
}

void RxTranslator::report_too_big(const TooBigForEndpoint& packet, Bytes frame, TimePoint now) {
  if (now >= error_period_ends_at_) {
    error_period_ends_at_ = now + kErrorPeriod;
    errors_left_ = kErrorsPerPeriod;
  }
  if (errors_left_ == 0 || !tables_.queues.can_inject()) return;
  const Endpoint& endpoint = *tables_.endpoints.find(packet.source.endpoint);
  const Bytes payload = frame.subspan(EthernetHeader::kSize);
  std::array<uint8_t, EthernetHeader::kSize + kLargestIcmpError> error;
  const size_t size = write_too_big(MutableBytes(error).subspan(EthernetHeader::kSize), payload,
                                    packet.ip, endpoint.address.id.gid.guid(), packet.mtu);
  if (size == 0) return;

  Mac sender = EthernetHeader::parse(frame)->source;
  if (!packet.source.is_connected && tables_.neighbours.find(sender) == nullptr) {
    const Neighbour* guess =
        tables_.neighbours.guess_sender(packet.ip.source(payload), port_lid_of(packet.source));
    if (guess != nullptr) sender = guess->mac;
  }
  EthernetHeader{sender, endpoint.mac, packet.ip.ether_type()}.write(error);
  tx_.originate(Bytes(error).first(EthernetHeader::kSize + size), now);
  --errors_left_;
  tables_.counters.add(Count::kRxTooBigErrors);
}

}  // namespace ipoib
