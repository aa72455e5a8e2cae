#include "netif/tx/classifier.h"

#include "datapath/wire/dhcp.h"
#include "datapath/wire/membership.h"
#include "datapath/wire/neighbour_discovery.h"
#include "netif/offload/gso.h"

namespace ipoib {
namespace {

constexpr size_t kUdpSegmentsPerTurn = 64;

bool is_plain_transport(Bytes packet, const IpHeader& ip) {
  return ip.protocol == IpProtocol::kTcp ||
         (ip.protocol == IpProtocol::kUdp && !DhcpMessage::may_be_in(packet, ip));
}

// Fills in the frame's metadata, and returns the MAC of its endpoint, or nothing if it is
// malformed. ARP and ND may come from one MAC and ask for traffic at another, as VRRP's do.
std::optional<Mac> parse(const Packet& frame, EtherType type) {
  PacketMeta& meta = frame.meta();
  const Mac source = Mac::parse(frame.bytes(), Mac::kSize);
  const auto named_or_source = [&source](const std::optional<Mac>& named) {
    return named && named->names_an_interface() ? named : source;
  };
  MutableBytes payload = frame.bytes().subspan(EthernetHeader::kSize);
  if (type == EtherType::kArp) {
    meta.is_arp_or_nd = true;
    const auto arp = EthernetArp::parse(payload);
    return arp ? named_or_source(arp->sender) : std::nullopt;
  }
  IpHeader::parse_into(meta.ip, payload, type);
  if (!meta.ip || !offload_suits(meta.offload, payload, *meta.ip)) return std::nullopt;
  frame.resize(EthernetHeader::kSize + meta.ip->length);
  payload = payload.first(meta.ip->length);
  if (!is_neighbour_discovery(payload, *meta.ip)) return source;

  meta.is_arp_or_nd = true;
  complete_checksum(payload, meta.offload);
  const auto nd = NdMessage<Mac>::parse(payload, *meta.ip);
  if (!nd || payload.size() > kLongestNd) return std::nullopt;
  return named_or_source(nd->type == NdType::kNeighbourAdvertisement ? nd->addresses.target
                                                                     : nd->addresses.source);
}

void encapsulate(PacketBuffer& frame, Qpn endpoint, EtherType type) {
  const MutableBytes bytes = frame.contents;
  frame.meta.endpoint = endpoint;
  // Copied from the frame, since a copy of fields that were just written stalls the processor.
  copy_apart(frame.meta.next_hop.bytes, bytes.first(Mac::kSize));
  write_ipoib_header(frame.contents = bytes.subspan(EthernetHeader::kSize - kIpoibHeaderSize),
                     type);
}

}  // namespace

bool Classifier::classify(PacketList& frames, UdpGso& udp_gso, PacketList& output, TimePoint now) {
  may_punt_ = handover_.has_room_for_punts();
  may_park_ = has_room_to_park();
  bool worked = false;
  for (size_t budget = kUdpSegmentsPerTurn;; worked = true) {
    const size_t before = frames.size();
    classify_up_to_udp_gso(frames, output, now);
    worked |= frames.size() != before;
    if (frames.empty()) return worked;

    const PacketMeta whole = frames.front().meta();
    PacketList datagrams;
    if (!udp_gso.split_first(frames, datagrams, budget)) return worked;
    budget -= datagrams.size();
    datagrams.for_each([&](PacketBuffer& datagram) {
      datagram.meta.queued_at = whole.queued_at;
      datagram.meta.flow = whole.flow;
      datagram.meta.input = whole.input;
    });
    classify_up_to_udp_gso(datagrams, output, now);
  }
}

void Classifier::classify_up_to_udp_gso(PacketList& frames, PacketList& output, TimePoint now) {
  while (!frames.empty() && !UdpGso::is_gso(frames.front().meta().offload)) {
    const auto header = load_array<EthernetHeader::kSize>(frames.front().room(), 0);
    if (PacketList* list = classify(frames.pop(), output, now))
      classify_followers(header, frames, *list);
  }
}

PacketList* Classifier::classify(Packet frame, PacketList& output, TimePoint now) {
  if (frame.bytes().size() < EthernetHeader::kSize) {
    queue_.counters.add(Drop::kTxMalformed);
    return nullptr;
  }
  const EtherType type{load16(frame.bytes(), 2 * Mac::kSize)};
  if (type != EtherType::kArp && type != EtherType::kIpv4 && type != EtherType::kIpv6) {
    drop_foreign(type);
    return nullptr;
  }
  const std::optional<Mac> source = parse(frame, type);
  if (!source) {
    queue_.counters.add(Drop::kTxMalformed);
    return nullptr;
  }
  CachedEndpoint* from = queue_.view.find(*source);
  if (from == nullptr) {
    park(*source, std::move(frame));
    return nullptr;
  }

  encapsulate(frame.buffer(), from->endpoint, type);
  const PacketMeta& meta = frame.meta();
  if (meta.is_arp_or_nd || meta.next_hop == kLinkMac) {
    punt(std::move(frame));
    return nullptr;
  }
  if (from->is_snooped) report_source(*from, frame, now);
  const Bytes packet = payload_of(frame);
  const bool is_plain = is_plain_transport(packet, *meta.ip);
  if (!is_plain &&
      (reports_membership(packet, *meta.ip) || DhcpMessage::may_be_in(packet, *meta.ip))) {
    punt(std::move(frame));
    return nullptr;
  }
  // Receivers tell a guest, and the sender of multicast, by the source QPN.
  const bool needs_own_qpn = !from->is_host || meta.next_hop.is_multicast();
  PacketList& list =
      needs_own_qpn && from->queue != queue_.index ? handover_.to_other_queues() : output;
  list.push(std::move(frame));
  return is_plain ? &list : nullptr;
}

// The last of `list` came under `header`. The frames after it share its verdict for as long as they
// are plain TCP or UDP, from the same source to the same MAC.
[[gnu::flatten]] void Classifier::classify_followers(const RawHeader& header, PacketList& frames,
                                                     PacketList& list) {
  if (frames.empty()) return;
  const PacketBuffer& leader = list.last_buffer();
  const IpAddress source = leader.meta.ip->source(leader.contents.subspan(kIpoibHeaderSize));
  const EtherType type = leader.meta.ip->ether_type();
  frames.move_while(list, [&, endpoint = leader.meta.endpoint](PacketBuffer& frame) {
    const MutableBytes bytes = frame.contents;
    if (bytes.size() < header.size() ||
        std::memcmp(bytes.data(), header.data(), header.size()) != 0)
      return false;
    PacketMeta& meta = frame.meta;
    const Bytes packet = bytes.subspan(header.size());
    IpHeader::parse_into(meta.ip, packet, type);
    if (!meta.ip || !is_plain_transport(packet, *meta.ip) ||
        !source.has_bytes(meta.ip->source_bytes(packet)) ||
        !offload_suits(meta.offload, packet, *meta.ip)) {
      return false;
    }
    frame.contents = bytes.first(header.size() + meta.ip->length);
    encapsulate(frame, endpoint, type);
    return true;
  });
}

void Classifier::drop_foreign(EtherType type) {
  if (type == EtherType::kReverseArp && !queue_.rings.requests.try_send(GuestMovedIn{})) {
    queue_.counters.add(Count::kQueueMessagesLost);
  }
  const bool is_tagged = type == EtherType::kVlan || type == EtherType::kServiceVlan;
  queue_.counters.add(is_tagged ? Drop::kTxVlan : Drop::kTxNotIp);
}

void Classifier::punt(Packet packet) {
  may_punt_ ? handover_.punt(std::move(packet)) : queue_.counters.add(Drop::kTxHandoverFull);
}

void Classifier::park(const Mac& guest, Packet frame) {
  if (!may_park_) return queue_.counters.add(Drop::kTxTooManyGuests);
  const auto [entry, is_new] = parked_.try_emplace(guest);
  if (is_new) queue_.rings.requests.send(GuestRequest{guest});
  ++parked_count_;
  if (frame.is_large()) ++parked_large_count_;
  entry->second.push(std::move(frame));
}

void Classifier::unpark(const PacketList& frames) {
  parked_count_ -= frames.size();
  parked_large_count_ -= frames.large_count();
}

// This runs as the queue learns of the guest, so no later frame of its can pass these.
void Classifier::admit_guest(const Mac& mac, TimePoint now) {
  const auto entry = parked_.extract(mac);
  if (!entry) return;
  unpark(entry.mapped());
  may_punt_ = true;
  while (!entry.mapped().empty()) classify(entry.mapped().pop(), unparked_, now);
}

void Classifier::refuse_guest(const Mac& mac, Drop reason) {
  const auto entry = parked_.extract(mac);
  if (!entry) return;
  unpark(entry.mapped());
  queue_.counters.add(reason, entry.mapped().size());
}

void Classifier::report_source(CachedEndpoint& from, const Packet& packet, TimePoint now) {
  std::vector<IpAddress>& seen = from.sources_seen;
  if (now >= from.period_ends_at) {
    from.period_ends_at = now + kSourcePeriod;
    seen.clear();
  }
  const PacketMeta& meta = packet.meta();
  const Bytes bytes = meta.ip->source_bytes(payload_of(packet));
  const auto is_source = [bytes](const IpAddress& one) { return one.has_bytes(bytes); };
  if (seen.size() == kSourcesPerPeriod || std::ranges::any_of(seen, is_source)) return;
  const IpAddress source = meta.ip->source(payload_of(packet));
  if (queue_.rings.requests.try_send(SourceSeen{from.endpoint, source, meta.next_hop}))
    seen.push_back(source);
}

}  // namespace ipoib
