#include "tests/sim/host.h"

#include <netinet/icmp6.h>
#include <netinet/igmp.h>
#include <netinet/ip_icmp.h>

#include "datapath/wire/arp.h"
#include "datapath/wire/checksum.h"
#include "datapath/wire/icmp.h"
#include "datapath/wire/membership.h"
#include "datapath/wire/neighbour_discovery.h"

namespace ipoib::sim {
namespace {

constexpr size_t kFramesPerBatch = 32;
constexpr size_t kUdpLengthAt = 4;
constexpr size_t kUdpChecksumAt = 6;
constexpr size_t kUdpHeaderSize = 8;
constexpr size_t kIcmpHeaderSize = 8;
constexpr uint16_t kDiscardPort = 9;
// Close to the top, so that sequence numbers wrap.
constexpr uint32_t kFirstSequence = 0xfffff000;

MutableBytes payload_of(std::vector<uint8_t>& frame) {
  return MutableBytes(frame).subspan(EthernetHeader::kSize);
}

}  // namespace

Host::Host(HostId id, Ledger& ledger) : id_(id), ledger_(ledger) {
  const auto high = static_cast<uint8_t>((id + 1) >> 8U);
  const auto low = static_cast<uint8_t>(id + 1);
  state = {.is_up = true,
           .mac = {{2, 0, 0, 0, high, low}},
           .addresses = {IpAddress::v4({10, 0, high, low}),
                         IpAddress::v6({0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, high, low})}};
  state.subnets = {{address(), 16}};
  join(solicited_node_group(address(true)));
}

std::vector<IpAddress> Host::groups() const { return {groups_.begin(), groups_.end()}; }

void Host::join(const IpAddress& group) {
  has_changed |= groups_.insert(group).second;
  report(group, true);
}

void Host::leave(const IpAddress& group) {
  has_changed |= groups_.erase(group) != 0;
  report(group, false);
}

// IGMPv2 and MLDv1. The link is told a host's groups, so only a guest reports, and it
// need not report 224.0.0.0/24.
void Host::report(const IpAddress& group, bool is_member) {
  if (uplink_ == nullptr || load32(group.bytes(), 0) >> 8U == 0xe00000) return;
  const bool is_v6 = group.is_v6();
  const size_t size = is_v6 ? 24 : 8;
  auto frame = start_frame(mac_for(group), is_v6 ? EtherType::kIpv6 : EtherType::kIpv4,
                           size + (is_v6 ? ipv6::kHeaderSize : ipv4::kHeaderSize));
  const MutableBytes packet = payload_of(frame);
  const MutableBytes message = packet.subspan(write_ip_header(
      packet, address(is_v6), group, is_v6 ? IpProtocol::kIcmpv6 : IpProtocol::kIgmp, size));
  store_bytes(message, size - group.bytes().size(), group.bytes());
  if (is_v6) {
    message[0] = is_member ? MLD_LISTENER_REPORT : MLD_LISTENER_REDUCTION;
    seal_icmpv6(packet, ipv6::kHeaderSize);
  } else {
    message[0] = is_member ? IGMP_V2_MEMBERSHIP_REPORT : IGMP_V2_LEAVE_GROUP;
    store16(message, 2, checksum_from(sum_of(message)));
  }
  send_frame(std::move(frame));
}

void Host::take_query(const IpAddress& destination) {
  const bool is_general = destination == kAllHosts || destination == kAllNodes;
  for (const IpAddress& group : groups_) {
    if (is_general ? group.is_v6() == destination.is_v6() : group == destination)
      report(group, true);
  }
}

void Host::take_in(Host& guest) {
  if (guest.uplink_ != nullptr) guest.uplink_->remove(guest);
  guest.uplink_ = this;
  guests_.push_back(&guest);
  state.needs_snooping = state.is_bridge_port = has_changed = true;
}

void Host::remove(Host& guest) {
  std::erase(guests_, &guest);
  removed_macs.push_back(guest.state.mac);
  has_changed = true;
}

void Host::share_mac_with(Host& guest) {
  guest.state.mac = state.mac;
  guest.uplink_ = this;
  guests_.push_back(&guest);
}

void Host::proxy_for(const IpAddress& address) {
  proxied_.insert(address);
  if (address.is_v6()) join(solicited_node_group(address));
}

std::map<Mac, size_t> Host::port_mtus() const {
  std::map<Mac, size_t> mtus;
  for (const Host* guest : guests_) mtus[guest->state.mac] = guest->port_mtu;
  return mtus;
}

void Host::set_state(const HostState& wanted) {
  state = wanted;
  has_changed = true;
}

void Host::set_mtu(size_t mtu) {
  state.mtu = mtu;
  has_changed = true;
}

void Host::lose_interface() {
  open_queues(queues_.size(), kernel_);
  neighbours.clear();
  has_carrier = false;
  frames_taken = frames_delivered = 0;
  ++restarts_;
  for (Host* guest : guests_) ++guest->restarts_;
}

std::optional<IpAddress> Host::neighbour_at(const Mac& mac) {
  const auto found = std::ranges::find(neighbours, mac, [](auto& entry) { return entry.second; });
  return found != neighbours.end() ? std::optional(found->first) : std::nullopt;
}

std::vector<uint8_t> Host::start_frame(const Mac& to, EtherType type, size_t size) const {
  std::vector<uint8_t> frame(EthernetHeader::kSize + size);
  EthernetHeader{to, state.mac, type}.write(frame);
  return frame;
}

Mac Host::mac_for(const IpAddress& to) const {
  if (to == kIpv4Broadcast) return kBroadcastMac;
  return to.is_multicast() ? multicast_mac(to) : neighbours.at(to);
}

void Host::send_frame(std::vector<uint8_t> frame, const Offload& offload) {
  Host& owner = uplink_ != nullptr ? *uplink_ : *this;
  const size_t bucket = SteeringTable::bucket_of(owner.hasher_.hash(frame));
  Queue& chosen = owner.queues_[SteeringTable::queue_of(bucket, owner.queues_.size())];
  const size_t ring = owner.steering_ ? owner.steering_->buckets[bucket].fetch_add(frame.size()) >>
                                            SteeringTable::kRingShift
                                      : 0;
  if (ring == 0 && owner.qdisc_)
    return owner.qdisc_->push_back({&chosen, {std::move(frame), offload}});
  owner.enter_ring(chosen, ring, {std::move(frame), offload});
}

void Host::enter_ring(Queue& queue, size_t ring, Queue::Outgoing outgoing) {
  if (steering_) {
    steering_->rings.at(queue.index * queue.frames.size() + ring).arrived +=
        cost_of(outgoing.frame.size());
  }
  queue.frames.at(ring).push_back(std::move(outgoing));
  queue.readable |= bit_of(ring);
  queue.has_new_frames = true;
}

void Host::release_first_rings(bool are_lost) {
  for (auto& [queue, outgoing] : qdisc_.value()) {
    if (!are_lost) enter_ring(*queue, 0, std::move(outgoing));
  }
  qdisc_.reset();
}

// A frame of that size, with what makes the message's flow.
std::vector<uint8_t> Host::headers_of(const Message& message, size_t size) const {
  const bool is_v6 = message.to.is_v6();
  auto frame = start_frame(mac_for(message.to), is_v6 ? EtherType::kIpv6 : EtherType::kIpv4, size);
  const MutableBytes packet = payload_of(frame);
  const size_t transport_at =
      write_ip_header(packet, address(is_v6), message.to, message.protocol, 0);
  store16(packet, transport_at, message.port);
  store16(packet, transport_at + 2, kDiscardPort);
  return frame;
}

size_t Host::queue_of(const Message& message) const {
  const uint32_t flow = FlowHasher().hash(headers_of(message, message.header_size()));
  return SteeringTable::queue_of(SteeringTable::bucket_of(flow), queues_.size());
}

size_t Host::queued() const {
  size_t frames = 0;
  for (const Queue& each : queues_) {
    for (const auto& ring : each.frames) frames += ring.size();
  }
  return frames;
}

size_t Host::queued_on_first_rings() const {
  size_t frames = 0;
  for (const Queue& each : queues_) frames += each.frames.front().size();
  return frames;
}

void Host::open_queues(size_t count, const Kernel& kernel) {
  kernel_ = kernel;
  steering_ = kernel.rings > 1 ? std::make_unique<SteeringTable>() : nullptr;
  queues_.clear();
  while (queues_.size() < count) queues_.emplace_back(*this, queues_.size());
}

void Host::ask_for(const IpAddress& neighbour) {
  if (neighbour.is_v6()) {
    auto frame =
        start_frame(mac_for(solicited_node_group(neighbour)), EtherType::kIpv6, kEthernetNdSize);
    write_solicitation(payload_of(frame), address(true), state.mac, neighbour);
    return send_frame(std::move(frame));
  }
  auto frame = start_frame(kBroadcastMac, EtherType::kArp, EthernetArp::kSize);
  EthernetArp{.sender = state.mac, .sender_ip = address(), .target_ip = neighbour}.write(
      payload_of(frame));
  send_frame(std::move(frame));
}

MessageId Host::send(const Message& message) {
  const MessageId id = ledger_.add(id_, message);
  const bool is_v6 = message.to.is_v6();
  const bool is_tcp = message.protocol == IpProtocol::kTcp;
  auto frame = headers_of(message, message.size);
  const MutableBytes packet = payload_of(frame);
  const size_t transport_at = is_v6 ? ipv6::kHeaderSize : ipv4::kHeaderSize;
  if (!is_v6) {
    // The TTL keeps the fragments of one run of the daemon apart from those of the next.
    packet[ipv4::kTtlAt] = restarts_;
    store16(packet, ipv4::kIdAt, id);
    store16(packet, ipv4::kFragmentAt, message.dont_fragment ? ipv4::kDontFragment : 0);
  }
  if (message.is_ecn_capable) packet[1] |= is_v6 ? 0x20 : 0x02;
  set_ip_length(packet, message.size);

  const MutableBytes transport = packet.subspan(transport_at);
  if (is_tcp) {
    store32(transport, tcp::kAcknowledgementAt, id);
    store32(transport, tcp::kSequenceAt, kFirstSequence);
    transport[tcp::kOffsetAt] = tcp::kHeaderSize / 4 << 4U;
    transport[tcp::kFlagsAt] = tcp::kAck | tcp::kPsh;
  } else {
    store16(transport, kUdpLengthAt, transport.size());
  }
  store_bytes(packet, message.header_size(), ledger_.payload(id));
  const size_t step = message.segment_size != 0 ? message.segment_size : message.size;
  for (size_t at = 0; !is_tcp && at < message.payload_size(); at += step) {
    store32(packet, message.header_size() + at, id);
    store32(packet, message.header_size() + at + 4, at);
  }

  // The checksum is left to the link, as Linux leaves it.
  const auto checksum_at = static_cast<uint16_t>(is_tcp ? tcp::kChecksumAt : kUdpChecksumAt);
  const IpHeader header{.protocol = message.protocol, .is_v6 = is_v6};
  store16(transport, checksum_at, fold(header.pseudo_header_sum(packet) + transport.size()));
  send_frame(std::move(frame),
             {true, static_cast<uint16_t>(transport_at), checksum_at, message.segment_size});
  return id;
}

bool Host::Queue::read_frames(size_t ring, size_t bytes, PacketPool& pool, PacketList& packets,
                              Counters& counters) {
  std::deque<Outgoing>& waiting = frames[ring];
  size_t count = 0;
  for (size_t read = 0;
       count < kFramesPerBatch && read < bytes && !waiting.empty() && pool.has_large(); ++count) {
    Packet packet = pool.take(waiting.front().frame.size());
    store_bytes(packet.bytes(), 0, waiting.front().frame);
    packet.meta().offload = waiting.front().offload;
    read += cost_of(packet.bytes().size());
    packets.push(std::move(packet));
    waiting.pop_front();
  }
  if (waiting.empty()) readable &= ~bit_of(ring);
  host.frames_taken += count;
  counters.add(Count::kTxHostFrames, count);
  return count > 0;
}

size_t Host::deliver(std::span<const HostFrame> frames) {
  if (refuses_frames || !state.is_up) return frames.size();
  for (const HostFrame& frame : frames) {
    ++frames_delivered;
    if (intercept) {
      intercept(frame);
      continue;
    }
    last_frame.clear();
    for (const Bytes piece : frame.pieces)
      last_frame.insert(last_frame.end(), piece.begin(), piece.end());
    const auto ethernet = EthernetHeader::parse(last_frame);
    require(ethernet && !ethernet->source.is_multicast(), "a frame is from one interface");
    require(state.needs_snooping || ethernet->destination == state.mac ||
                ethernet->destination.is_multicast(),
            "a frame is for this host");
    require(
        state.takes_offloads || (!frame.offload.needs_checksum && frame.offload.segment_size == 0),
        "a host with no offloads is left no work");
    take(last_frame, frame.offload);
    for (Host* guest : guests_) guest->take(last_frame, frame.offload);
  }
  return 0;
}

void Host::take(std::vector<uint8_t> frame, const Offload& offload) {
  const EthernetHeader ethernet = EthernetHeader::parse(frame).value();
  require(ethernet.source != state.mac, "no frame comes from the fabric under a local MAC");
  if (ethernet.destination != state.mac && !ethernet.destination.is_multicast()) return;
  // As a Linux bridge does.
  if (payload_of(frame).size() > port_mtu && offload.segment_size == 0) return;
  if (ethernet.type == EtherType::kArp) return take_arp(payload_of(frame));
  take_ip(payload_of(frame), ethernet.type, offload);
}

void Host::take_arp(Bytes message) {
  const auto arp = EthernetArp::parse(message);
  require(arp.has_value(), "ARP arrives in Ethernet's form");
  // Linux answers a probe only for an address of its own.
  const bool is_probe = arp->sender_ip.is_unspecified();
  const bool is_for_us =
      answers_for(arp->target_ip) &&
      (is_probe ? has(arp->target_ip) : !hidden_from_peers.contains(arp->target_ip));
  if (!is_probe && (is_for_us || neighbours.contains(arp->sender_ip))) {
    learn(arp->sender_ip, arp->sender);
  }
  if (!is_for_us || arp->operation != ArpOperation::kRequest || arp->sender_ip == arp->target_ip) {
    return;
  }
  auto frame = start_frame(arp->sender, EtherType::kArp, EthernetArp::kSize);
  EthernetArp{ArpOperation::kReply, state.mac, arp->target_ip, arp->sender, arp->sender_ip}.write(
      payload_of(frame));
  send_answer(std::move(frame));
}

void Host::send_answer(std::vector<uint8_t> frame) {
  if (answers_to_lose == 0) return send_frame(std::move(frame));
  --answers_to_lose;
}

bool Host::has(const IpAddress& address) const {
  return std::ranges::count(state.addresses, address) != 0;
}

bool Host::answers_for(const IpAddress& address) const {
  return (has(address) || proxied_.contains(address)) && !hidden.contains(address);
}

void Host::learn(const IpAddress& address, const Mac& mac) {
  if (!permanent.contains(address)) neighbours[address] = mac;
}

bool Host::listens_to(const IpAddress& destination) const {
  return takes_any_destination || has(destination) || proxied_.contains(destination) ||
         destination == kIpv4Broadcast || destination == kAllHosts || destination == kAllNodes ||
         groups_.contains(destination);
}

void Host::take_ip(MutableBytes packet, EtherType type, const Offload& offload) {
  const auto header = IpHeader::parse(packet, type);
  require(header && header->length == packet.size() &&
              (header->is_v6 || sum_is_valid(sum_of(packet.first(header->transport_at)))),
          "an IP header arrives sound");
  if (!listens_to(header->destination(packet))) return;
  if (header->is_fragment) return take_fragment(packet, *header);

  const Bytes transport = header->transport(packet);
  if (offload.needs_checksum) {
    const MutableBytes covered = packet.subspan(offload.checksum_start);
    store16(covered, offload.checksum_offset, checksum_from(sum_of(covered)));
  }
  const bool is_igmp = header->protocol == IpProtocol::kIgmp;
  require(is_igmp || header->protocol == IpProtocol::kIcmp
              ? sum_is_valid(sum_of(transport))
              : header->transport_checksum_is_valid(packet),
          "checksums are complete and right");
  if ((packet[1] >> (header->is_v6 ? 4U : 0U) & 3U) == 3) ++marks_seen;
  if (header->protocol == IpProtocol::kUdp) {
    const Bytes payload = transport.subspan(kUdpHeaderSize);
    ledger_.note_arrival(id_, load32(payload, 0), load32(payload, 4), payload);
  } else if (header->protocol == IpProtocol::kTcp) {
    ledger_.note_arrival(id_, load32(transport, tcp::kAcknowledgementAt),
                         load32(transport, tcp::kSequenceAt) - kFirstSequence,
                         transport.subspan(tcp::kHeaderSize));
  } else if (is_neighbour_discovery(packet, *header)) {
    take_nd(packet, *header);
  } else if (transport[0] == (is_igmp ? IGMP_MEMBERSHIP_QUERY : MLD_LISTENER_QUERY)) {
    take_query(header->destination(packet));
  } else if (!reports_membership(packet, *header)) {
    take_error(packet, *header);
  }
}

void Host::take_nd(Bytes packet, const IpHeader& header) {
  const auto message = NdMessage<Mac>::parse(packet, header);
  require(message.has_value(), "neighbour discovery arrives in Ethernet's form");
  const bool was_asked_for = !header.destination(packet).is_multicast();
  if (message->type == NdType::kNeighbourAdvertisement && message->addresses.target &&
      (was_asked_for || neighbours.contains(message->target_ip))) {
    learn(message->target_ip, *message->addresses.target);
  }
  if (message->type != NdType::kNeighbourSolicitation || !answers_for(message->target_ip)) return;

  const IpAddress asker = header.source(packet);
  learn(asker, message->addresses.source.value());
  auto frame = start_frame(mac_for(asker), EtherType::kIpv6, kEthernetNdSize);
  write_solicited_advertisement(payload_of(frame), message->target_ip, state.mac, asker);
  send_answer(std::move(frame));
}

void Host::take_error(Bytes packet, const IpHeader& header) {
  const Bytes error = header.transport(packet);
  require(header.is_v6 ? error[0] == ICMP6_PACKET_TOO_BIG
                       : error[0] == ICMP_DEST_UNREACH && error[1] == ICMP_FRAG_NEEDED,
          "the only error is \"too big\"");
  const size_t ports_at = kIcmpHeaderSize + (header.is_v6 ? ipv6::kHeaderSize : ipv4::kHeaderSize);
  // UDP's payload starts where TCP has its acknowledgement number.
  ledger_.note_too_big(id_, load32(error, ports_at + kUdpHeaderSize), load32(error, 4));
}

void Host::take_fragment(Bytes packet, const IpHeader& header) {
  const std::tuple key{header.source(packet), header.destination(packet), packet[ipv4::kTtlAt],
                       load16(packet, ipv4::kIdAt)};
  const unsigned field = load16(packet, ipv4::kFragmentAt);
  const Bytes data = header.transport(packet);
  const size_t at = ipv4::kHeaderSize + (field & ipv4::kOffsetMask) * size_t{8};

  Reassembly& whole = reassemblies_[key];
  whole.packet.resize(std::max(whole.packet.size(), at + data.size()));
  store_bytes(whole.packet, 0, packet.first(ipv4::kHeaderSize));
  store_bytes(whole.packet, at, data);
  whole.bytes += data.size();
  if ((field & ipv4::kMoreFragments) == 0) whole.total = at + data.size();
  if (ipv4::kHeaderSize + whole.bytes != whole.total) return;

  std::vector<uint8_t> done = std::move(whole.packet);
  reassemblies_.erase(key);
  store16(done, ipv4::kFragmentAt, 0);
  set_ip_length(done, done.size());
  take_ip(done, EtherType::kIpv4, {});
}

}  // namespace ipoib::sim
