#include "netif/rx/receiver.h"

#include "datapath/wire/arp.h"
#include "datapath/wire/checksum.h"
#include "datapath/wire/neighbour_discovery.h"
#include "netif/host/delivery.h"

namespace ipoib {
namespace {

static_assert(ReceiveQueue::kHeadroom >= EthernetHeader::kSize);

bool is_to_group(const RxPacket& arrival) {
  return arrival.grh && arrival.grh->destination.is_multicast();
}

bool have_one_sender(const RxPacket& one, const RxPacket& other) {
  if (one.connected_peer != other.connected_peer) return false;
  return one.connected_peer != nullptr ||
         (one.source_qpn == other.source_qpn && one.source_lid == other.source_lid && !one.grh &&
          !other.grh);
}

// The LID at which `address` is, if this datagram came from that very interface.
std::optional<Lid> lid_shown_by(const RxPacket& arrival, const LinkAddress& address) {
  if (arrival.connected_peer != nullptr || arrival.source_qpn != address.id.qpn ||
      (arrival.grh && arrival.grh->source.guid() != address.id.gid.guid())) {
    return std::nullopt;
  }
  return arrival.source_lid;
}

NeighbourUpdate::Kind kind_of(const IpoibArp& arp, const RxPacket& arrival) {
  if (arp.sender_ip == arp.target_ip && is_to_group(arrival))
    return NeighbourUpdate::Kind::kAnnouncement;
  return arp.operation == ArpOperation::kReply ? NeighbourUpdate::Kind::kAnswer
                                               : NeighbourUpdate::Kind::kQuestion;
}

}  // namespace

Inbound::Inbound(ControlPlane& control, const Endpoints& endpoints, NeighbourTable& neighbours,
                 Announcer& announcer, Bridge& bridge, Transmitter& transmitter, Teamwork& teamwork,
                 HostPort& host)
    : control_(control),
      datapath_(control.port().datapath),
      counters_(control.port().counters),
      endpoints_(endpoints),
      neighbours_(neighbours),
      announcer_(announcer),
      bridge_(bridge),
      teamwork_(teamwork),
      host_(host),
      mtu_guard_(control.port(), transmitter, host),
      coalescer_(counters_) {}

bool Inbound::poll(bool has_carrier, TimePoint now) {
  const Datapath::Batch batch = datapath_.receive();
  for (const RxPacket& arrival : batch.arrivals) {
    if (const auto drop = take(arrival, has_carrier, now)) counters_.add(*drop);
  }
  last_sender_.arrival = nullptr;
  deliver_to_host(host_, coalescer_.finish(), counters_);
  datapath_.recycle(now);
  return batch.completions > 0;
}

std::optional<Drop> Inbound::take(const RxPacket& arrival, bool has_carrier, TimePoint now) {
  if (is_own_echo(arrival)) {
    counters_.add(Count::kRxOwnEchoes);
    return std::nullopt;
  }
  count(arrival);
  const Endpoint* endpoint = endpoints_.find(arrival.endpoint);
  if (endpoint == nullptr) return Drop::kRxUnknownQueuePair;

  const EtherType type{load16(arrival.packet, 0)};
  if (type == EtherType::kConnectionManagement) return take_cm_message(arrival, now);
  if (type != EtherType::kArp && type != EtherType::kIpv4 && type != EtherType::kIpv6) {
    return Drop::kRxUnknownType;
  }
  if (!has_carrier) return Drop::kRxNoCarrier;
  return translate(arrival, *endpoint, type, now);
}

void Inbound::take_over(const RxPacket& arrival, TimePoint now) {
  const EtherType type{load16(arrival.packet, 0)};
  if (const auto drop = translate(arrival, endpoints_.host(), type, now)) counters_.add(*drop);
  last_sender_.arrival = nullptr;
  deliver_to_host(host_, coalescer_.finish(), counters_);
}

std::optional<Drop> Inbound::translate(const RxPacket& arrival, const Endpoint& endpoint,
                                       EtherType type, TimePoint now) {
  Frame frame{arrival,
              endpoint,
              {is_to_group(arrival) ? kBroadcastMac : endpoint.mac, sender_of(arrival), type},
              arrival.packet.subspan(kIpoibHeaderSize)};
  IpHeader::parse_into(frame.ip, frame.payload, type);
  if (!frame.ip && type != EtherType::kArp) return Drop::kRxMalformed;
  if (!teamwork_.is_first() && teamwork_.passes_on(arrival, frame.ip)) return std::nullopt;
  if (const auto drop =
          type == EtherType::kArp ? translate_arp(frame, now) : translate_ip(frame, now)) {
    return drop;
  }
  const MutableBytes whole(frame.payload.data() - EthernetHeader::kSize,
                           EthernetHeader::kSize + frame.payload.size());
  frame.ethernet.write(whole);
  const size_t mtu = is_to_group(arrival) ? endpoints_.smallest_mtu() : endpoint.mtu;
  if (frame.ip && frame.payload.size() > mtu) return deliver_oversized(frame, whole, mtu, now);
  if (!coalesces_) frame.ip.reset();
  coalescer_.add(whole, frame.ip, arrival.is_verified);
  return std::nullopt;
}

std::optional<Drop> Inbound::deliver_oversized(const Frame& frame, MutableBytes whole, size_t mtu,
                                               TimePoint now) {
  // What came before it goes first.
  deliver_to_host(host_, coalescer_.finish(), counters_);
  if (mtu_guard_.deliver_in_pieces(whole, *frame.ip, mtu)) return std::nullopt;
  EthernetHeader way_back{frame.ethernet.source, frame.endpoint.mac, frame.ethernet.type};
  if (frame.arrival.connected_peer == nullptr &&
      neighbours_.find(way_back.destination) == nullptr) {
    const Neighbour* sender =
        neighbours_.guess_sender(frame.ip->source(frame.payload), frame.arrival.source_lid);
    if (sender != nullptr) way_back.destination = sender->mac;
  }
  mtu_guard_.tell_sender(whole, *frame.ip, way_back, mtu, now);
  // Of a group's listeners, some may have room for it.
  if (frame.payload.size() > frame.endpoint.mtu) return Drop::kRxTooBig;
  coalescer_.add(whole, std::nullopt);
  return std::nullopt;
}

void Inbound::translate_dhcp(const Frame& frame) {
  auto message = DhcpMessage::parse(frame.payload, *frame.ip);
  if (!message) return;
  const Neighbour* sender = neighbours_.find(frame.ethernet.source);
  const IpAddress source = frame.ip->source(frame.payload);
  const bool is_from_elsewhere =
      sender != nullptr && !sender->ips.empty() && neighbours_.find(source) != sender;
  const bool has_passed_nat = message->client_has_address() && message->client_address() != source;
  const bool is_from_router = !is_to_group(frame.arrival) && (is_from_elsewhere || has_passed_nat);
  if (bridge_.dhcp.to_host(*message, is_from_router)) message->seal();
}

std::optional<Drop> Inbound::take_cm_message(const RxPacket& arrival, TimePoint now) {
  if (arrival.connected_peer != nullptr || is_to_group(arrival)) return Drop::kRxMalformed;
  counters_.add(Count::kRxCmMessages);
  AddressVector back{.lid = arrival.source_lid, .service_level = arrival.service_level};
  if (arrival.grh) {
    constexpr uint8_t kLargestHopLimit = 255;
    back.global = true;
    back.gid = arrival.grh->source;
    back.flow_label = arrival.grh->flow_label;
    back.hop_limit = kLargestHopLimit;
    back.traffic_class = arrival.grh->traffic_class;
  }
  control_.connections().receive(
      arrival.packet.subspan(kIpoibHeaderSize),
      {CmTransport::kDatagram, back, arrival.source_qpn, arrival.endpoint}, now);
  return std::nullopt;
}

std::optional<Drop> Inbound::translate_arp(Frame& frame, TimePoint now) {
  last_sender_.arrival = nullptr;
  const auto arp = IpoibArp::parse(frame.payload);
  if (!arp || !arp->sender.names_an_interface()) return Drop::kRxMalformed;
  const NeighbourUpdate seen{arp->sender, arp->sender_ip, lid_shown_by(frame.arrival, arp->sender),
                             kind_of(*arp, frame.arrival)};
  const auto sender = neighbours_.learn(seen, now);
  if (!sender) return Drop::kRxMacCollision;
  if (seen.is_hello()) answer_hello(arp->sender.id.gid, *sender);
  if (arp->sender_ip.is_unspecified()) bridge_.local_groups.take_notice(arp->target_ip, now);
  bridge_.addresses.forget(arp->sender_ip);

  // Linux knows a gratuitous reply by its target being its sender. A request's target is noise.
  Mac target{};
  if (arp->operation == ArpOperation::kReply) {
    target = arp->target.id == arp->sender.id ? *sender : frame.endpoint.mac;
  }
  frame.ethernet.source = *sender;
  frame.payload = frame.payload.first(EthernetArp::kSize);
  EthernetArp{arp->operation, *sender, arp->sender_ip, target, arp->target_ip}.write(frame.payload);
  return std::nullopt;
}

// If the peer has restarted, its host and its guests still hold our MACs, which it no longer knows.
void Inbound::answer_hello(const Gid& port, const Mac& peer) {
  std::set<Qpn> senders = neighbours_.senders_to(port);
  if (control_.paths().entries().contains(port)) senders.insert(endpoints_.host().address.id.qpn);
  for (const Qpn qpn : senders) {
    if (const Endpoint* sender = endpoints_.find(qpn)) {
      announcer_.send({.asker = sender->mac, .to = peer});
    }
  }
  bridge_.local_groups.repeat_notices();
}

std::optional<Drop> Inbound::translate_ip(Frame& frame, TimePoint now) {
  frame.payload = frame.payload.first(frame.ip->length);
  // Coalescing writes a new header checksum, which would hide a wrong one.
  if (!frame.ip->is_v6 && !sum_is_valid(ipv4_header_sum(frame.payload))) {
    if (coalescer_.policy().is_enabled) return Drop::kRxBadChecksum;
    frame.ip.reset();
    return std::nullopt;
  }
  if (is_to_group(frame.arrival)) {
    const IpAddress destination = frame.ip->destination(frame.payload);
    if (destination.is_multicast()) frame.ethernet.destination = multicast_mac(destination);
  }
  if (DhcpMessage::may_be_in(frame.payload, *frame.ip)) translate_dhcp(frame);
  return is_neighbour_discovery(frame.payload, *frame.ip) ? translate_nd(frame, now) : std::nullopt;
}

std::optional<Drop> Inbound::translate_nd(Frame& frame, TimePoint now) {
  last_sender_.arrival = nullptr;
  const auto message = NdMessage<LinkAddress>::parse(frame.payload, *frame.ip);
  if (!message || frame.payload.size() > kLongestNd) return Drop::kRxMalformed;
  const auto& [source, target] = message->addresses;
  if ((source && !source->names_an_interface()) || (target && !target->names_an_interface())) {
    return Drop::kRxMalformed;
  }

  NdAddresses<Mac> macs;
  if (source) {
    macs.source =
        neighbours_.learn({*source, frame.ip->source(frame.payload),
                           lid_shown_by(frame.arrival, *source), NeighbourUpdate::Kind::kQuestion},
                          now);
  }
  const bool is_redirect = message->type == NdType::kRedirect;
  if (target) {
    const bool announces =
        message->overrides && is_to_group(frame.arrival) && !message->target_ip.is_unspecified();
    macs.target = neighbours_.learn(
        {*target, message->target_ip,
         is_redirect ? std::nullopt : lid_shown_by(frame.arrival, *target),
         announces ? NeighbourUpdate::Kind::kAnnouncement : NeighbourUpdate::Kind::kAnswer},
        now);
  }
  if ((source && !macs.source) || (target && !macs.target)) return Drop::kRxMacCollision;
  if (message->overrides) bridge_.addresses.forget(message->target_ip);
  if (!is_redirect)
    frame.ethernet.source = macs.source.value_or(macs.target.value_or(frame.ethernet.source));

  // Ethernet's options are the shorter, so the result fits where the message was.
  std::array<uint8_t, kLongestNd> rewritten;
  const size_t size = rewrite_nd(rewritten, frame.payload, *frame.ip, macs);
  frame.payload = frame.payload.first(size);
  frame.ip->length = static_cast<uint32_t>(size);
  store_bytes(frame.payload, 0, Bytes(rewritten).first(size));
  return std::nullopt;
}

// A port hears its own multicast. Another subnet may use our LID, but not our GUID.
bool Inbound::is_own_echo(const RxPacket& arrival) const {
  const PortInfo& port = control_.port().info;
  return is_to_group(arrival) && arrival.grh->source.guid() == port.gid.guid() &&
         endpoints_.find(arrival.source_qpn) != nullptr;
}

const Mac& Inbound::sender_of(const RxPacket& arrival) {
  if (last_sender_.arrival == nullptr || !have_one_sender(*last_sender_.arrival, arrival)) {
    last_sender_ = {&arrival, look_up_sender(arrival)};
  }
  return last_sender_.mac;
}

Mac Inbound::look_up_sender(const RxPacket& arrival) const {
  if (arrival.connected_peer != nullptr) return peer_mac(*arrival.connected_peer);
  if (arrival.grh) return peer_mac({arrival.source_qpn, arrival.grh->source});
  return neighbours_.sender_at(arrival.source_lid, arrival.source_qpn);
}

void Inbound::count(const RxPacket& arrival) {
  counters_.add(Count::kRxPackets);
  counters_.add(Count::kRxBytes, arrival.packet.size());
  if (is_to_group(arrival)) counters_.add(Count::kRxMulticast);
  if (arrival.connected_peer != nullptr) {
    counters_.add(Count::kRxRcPackets);
    counters_.add(Count::kRxRcBytes, arrival.packet.size());
  }
}

}  // namespace ipoib
