#include "netif/rx/receiver.h"

#include "datapath/wire/checksum.h"
#include "datapath/wire/dhcp.h"
#include "datapath/wire/icmp.h"
#include "datapath/wire/neighbour_discovery.h"
#include "netif/offload/gso.h"

namespace ipoib {
namespace {

static_assert(ReceiveQueue::kHeadroom >= EthernetHeader::kSize);

bool is_to_group(const RxPacket& rx) { return rx.grh && rx.grh->destination.is_multicast(); }

bool have_one_sender(const RxPacket& one, const RxPacket& other) {
  if (one.connected_peer != other.connected_peer) return false;
  return one.connected_peer != nullptr ||
         (one.source_qpn == other.source_qpn && one.source_lid == other.source_lid && !one.grh &&
          !other.grh);
}

RxSource source_of(const RxPacket& rx) {
  if (rx.connected_peer != nullptr) return {.endpoint = rx.endpoint, .is_connected = true};
  return {rx.endpoint,   is_to_group(rx),  false,        rx.source_lid,
          rx.source_qpn, rx.service_level, rx.path_bits, rx.grh};
}

}  // namespace

bool Receiver::poll(TimePoint now) {
  gro_.set_policy(queue_.view.link().gro);
  bool worked = poll_spread();
  worked |= pass_on_fences();
  is_drained_ = false;
  if (fences_.empty() && spreader_.has_room_for_batch()) worked |= poll_adapter(now);
  queue_.rings.fabric_punts.flush();
  return worked;
}

bool Receiver::poll_adapter(TimePoint now) {
  const size_t room = queue_.host.receive_room();
  if (room == 0) return false;
  const Datapath::Batch batch = queue_.datapath.receive(now, room);
  for (const RxPacket& rx : batch.arrivals) {
    if (const auto drop = handle(rx)) queue_.counters.add(*drop);
  }
  last_rx_ = nullptr;
  if (!batch.arrivals.empty()) spreader_.flush();
  flush();
  queue_.datapath.recycle(now);
  is_drained_ = batch.has_emptied_cq;
  return batch.completions > 0;
}

bool Receiver::poll_spread() {
  const auto deliver = [this](const SpreadFrame& message, MutableBytes frame) {
    // The home queue may have heard of a guest before this one.
    const CachedEndpoint* endpoint = queue_.view.find(message.source.endpoint);
    if (endpoint == nullptr) return false;
    if (message.ip.length <= mtu_for(*endpoint, message.source.is_to_group)) {
      const bool may_merge = queue_.view.link().takes_offloads;
      gro_.add(frame, may_merge ? std::optional(message.ip) : std::nullopt, message.is_verified);
    } else if (const auto drop = deliver_oversized(message.source, frame, message.ip)) {
      queue_.counters.add(*drop);
    }
    return true;
  };
  static_assert(SpreadRing::kBudget <= GroTable::kMaxFrames);
  return queue_.rings.spread.receive(deliver, [this] { flush(); });
}

bool Receiver::pass_on_fences() {
  if (fences_.empty() || !spreader_.has_all_been_delivered()) return false;
  while (const auto fence = fences_.take()) {
    if (const auto drop = punt(fence->source, fence->frame)) queue_.counters.add(*drop);
  }
  return true;
}

std::optional<Drop> Receiver::handle(const RxPacket& rx) {
  if (is_own_echo(rx)) {
    queue_.counters.add(Count::kRxOwnEchoes);
    return std::nullopt;
  }
  count(rx);
  const LinkSnapshot& link = queue_.view.link();
  const CachedEndpoint* endpoint = queue_.view.find(rx.endpoint);
  if (endpoint == nullptr) return Drop::kRxUnknownQueuePair;

  const EtherType type{load16(rx.packet, 0)};
  const MutableBytes payload = rx.packet.subspan(kIpoibHeaderSize);
  MutableBytes frame(payload.data() - EthernetHeader::kSize,
                     EthernetHeader::kSize + payload.size());
  EthernetHeader::write(frame, is_to_group(rx) ? kBroadcastMac : endpoint->mac, sender_of(rx),
                        type);
  if (type == EtherType::kConnectionManagement) return handle_cm(rx, frame);
  if (type != EtherType::kArp && type != EtherType::kIpv4 && type != EtherType::kIpv6) {
    return Drop::kRxUnknownType;
  }
  if (!link.is_joined) return Drop::kRxNoCarrier;
  if (type == EtherType::kArp) return punt(source_of(rx), frame);

  std::optional<IpHeader> ip;
  IpHeader::parse_into(ip, payload, type);
  if (!ip) return Drop::kRxMalformed;
  frame = frame.first(EthernetHeader::kSize + ip->length);
  // GRO and segmentation write a new header checksum, which would hide a wrong one.
  if (!ip->is_v6 && !sum_is_valid(ipv4_header_sum(payload))) {
    if ((link.gro.is_enabled && link.takes_offloads) ||
        ip->length > mtu_for(*endpoint, is_to_group(rx))) {
      return Drop::kRxBadChecksum;
    }
    gro_.add(frame, std::nullopt);
    return std::nullopt;
  }
  if (is_to_group(rx)) {
    const IpAddress group = ip->destination(payload);
    if (group.is_multicast()) store_bytes(frame, 0, multicast_mac(group).bytes);
  }
  if (DhcpMessage::may_be_in(payload, *ip) || is_neighbour_discovery(payload, *ip))
    return punt(source_of(rx), frame);
  if (may_spread_ && rx.connected_peer == nullptr &&
      spreader_.spread({source_of(rx), *ip, rx.is_verified}, frame)) {
    return std::nullopt;
  }
  if (ip->length > mtu_for(*endpoint, is_to_group(rx)))
    return deliver_oversized(source_of(rx), frame, *ip);
  if (!link.takes_offloads) ip.reset();
  gro_.add(frame, ip, rx.is_verified);
  return std::nullopt;
}

std::optional<Drop> Receiver::handle_cm(const RxPacket& rx, Bytes frame) {
  const auto header = MadHeader::parse(frame.subspan(EthernetHeader::kSize));
  constexpr size_t kSize = sizeof(Fence::frame);
  if (!header || header->attribute != raw(CmKind::kFence) || frame.size() != kSize) {
    return punt(source_of(rx), frame);
  }
  fences_.push({source_of(rx), load_array<kSize>(frame, 0)});
  return std::nullopt;
}

// Receiving cannot wait for the Interface. Each of these protocols asks again.
std::optional<Drop> Receiver::punt(const RxSource& source, Bytes frame) {
  if (queue_.rings.fabric_punts.try_send(PuntedFromFabric{source}, frame)) return std::nullopt;
  return Drop::kRxHandoverFull;
}

void Receiver::deliver(const FrameForHost& message, MutableBytes frame) {
  const auto& source = message.source;
  const auto ip =
      IpHeader::parse(frame.subspan(EthernetHeader::kSize), EthernetHeader::parse(frame)->type);
  if (source && ip &&
      ip->length > mtu_for(*queue_.view.find(source->endpoint), source->is_to_group)) {
    if (const auto drop = deliver_oversized(*source, frame, *ip)) queue_.counters.add(*drop);
  } else {
    gro_.add(frame, std::nullopt);
  }
  flush();
}

// An Ethernet bridge would lose it in silence. We do what a router would: segment it, or have its
// sender told.
std::optional<Drop> Receiver::deliver_oversized(const RxSource& source, MutableBytes frame,
                                                const IpHeader& ip) {
  const CachedEndpoint& endpoint = *queue_.view.find(source.endpoint);
  const size_t mtu = mtu_for(endpoint, source.is_to_group);
  // What came before it goes first.
  flush();
  if (segment_for_host(frame, ip, mtu)) return std::nullopt;
  // The errors have a rate limit anyway, and a sender that is left out is told at its next packet.
  queue_.rings.fabric_punts.try_send(
      TooBigForEndpoint{source, ip, mtu},
      frame.first(std::min(frame.size(), EthernetHeader::kSize + kLargestIcmpError)));
  // Of a group's listeners, some may have room for it.
  if (ip.length > endpoint.mtu) return Drop::kRxTooBig;
  gro_.add(frame, std::nullopt);
  return std::nullopt;
}

// False if the frame may not be segmented.
bool Receiver::segment_for_host(Bytes frame, const IpHeader& ip, size_t mtu) {
  const Bytes packet = frame.subspan(EthernetHeader::kSize);
  const bool is_multicast = Mac::parse(frame, 0).is_multicast();
  const auto plan = plan_segments(packet, ip, {}, mtu, is_multicast, spare_fragment_id_++);
  if (!plan) return false;

  std::array<uint8_t, EthernetHeader::kSize + SegmentPlan::kLargestHeader> room;
  const MutableBytes headers = MutableBytes(room).first(EthernetHeader::kSize + plan->header_size);
  store_bytes(headers, 0, frame.first(EthernetHeader::kSize));
  const size_t count = plan->segment_count(packet.size());
  for (size_t index = 0; index < count; ++index) {
    const std::array<Bytes, 2> pieces{
        headers, build_segment(headers.subspan(EthernetHeader::kSize), packet, *plan, index)};
    queue_.host.deliver(std::array{HostFrame{.pieces = pieces}}, queue_.counters);
  }
  queue_.counters.add(Count::kRxCut);
  queue_.counters.add(Count::kRxGenerated, count - 1);
  return true;
}

// A port hears its own multicast. Another subnet may use our LID, but not our GUID.
bool Receiver::is_own_echo(const RxPacket& rx) const {
  return is_to_group(rx) && rx.grh->source.guid() == queue_.view.link().port &&
         queue_.view.endpoint_with(rx.source_qpn);
}

const Mac& Receiver::sender_of(const RxPacket& rx) {
  if (last_rx_ != nullptr && have_one_sender(*last_rx_, rx)) return last_sender_;
  last_rx_ = &rx;
  if (rx.connected_peer != nullptr) return last_sender_ = peer_mac(*rx.connected_peer);
  if (rx.grh) return last_sender_ = peer_mac({rx.source_qpn, rx.grh->source});
  return last_sender_ = queue_.view.sender_at(rx.source_lid, rx.source_qpn);
}

void Receiver::count(const RxPacket& rx) {
  Counters& counters = queue_.counters;
  counters.add(Count::kRxPackets);
  counters.add(Count::kRxBytes, rx.packet.size());
  if (is_to_group(rx)) counters.add(Count::kRxMulticast);
  if (rx.connected_peer != nullptr) {
    counters.add(Count::kRxRcPackets);
    counters.add(Count::kRxRcBytes, rx.packet.size());
  }
}

}  // namespace ipoib
