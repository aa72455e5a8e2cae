#include "netif/tx/sender.h"

#include "datapath/wire/icmp.h"
#include "netif/offload/gso.h"
#include "netif/offload/tunnel_gso.h"

namespace ipoib {
namespace {

bool is_established(const Connection* connection) {
  return connection != nullptr && connection->state == Connection::State::kEstablished;
}

}  // namespace

Verdict Sender::send_first(PacketList& packets, Hop& hop, TimePoint now) {
  using Kind = ResolvedHop::Kind;
  const ResolvedHop& resolved = hops_.resolve(packets.front(), hop, now);
  if (resolved.kind == Kind::kFabric && (hop.target.address_handle != nullptr ||
                                         hops_.prepare(packets.front().meta().endpoint, hop))) {
    return send_to_fabric(packets, hop, now);
  }
  if (resolved.kind == Kind::kUnreachable) return drop_first(packets, resolved.loss);
  if (resolved.kind == Kind::kLocal) return turn_back(packets.pop(), resolved.mac);
  return resolved.kind == Kind::kAlias ? Verdict::kAliased : Verdict::kUnresolved;
}

Verdict Sender::drop_first(PacketList& packets, Drop reason) {
  packets.pop();
  queue_.counters.add(reason);
  return Verdict::kConsumed;
}

Verdict Sender::send_to_fabric(PacketList& packets, Hop& hop, TimePoint now) {
  const PacketMeta& meta = packets.front().meta();
  const Connection* connection = connection_for(meta, hop, now);
  const bool uses_rc = is_established(connection);
  if (uses_rc && !hop.datagrams->has_finished_before(hop.datagrams_end))
    return Verdict::kUnresolved;
  SendQueue& queue = uses_rc ? *connection->channel->queue() : *hop.datagrams;
  switch (queue.admission(now)) {
    case Admission::kWait: return uses_rc ? Verdict::kRcFull : Verdict::kUdFull;
    case Admission::kShed: return drop_first(packets, Drop::kTxPeerStalled);
    case Admission::kAccept: break;
  }

  const size_t mtu = uses_rc ? connection->mtu : hop.resolved.datagram_mtu;
  if (meta.ip && !goes_whole(*meta.ip, meta.offload, mtu)) {
    if (const auto verdict = plan_first(packets, hop, connection, mtu, now)) return *verdict;
  }
  const bool is_ip_data = !meta.is_arp_or_nd;
  const Qpn endpoint = meta.endpoint;
  const Mac next_hop = meta.next_hop;
  post(packets.pop(), hop, queue, now);

  // Following packets with the same next hop that need no segmenting skip the checks above.
  const auto follows = [&](const PacketMeta& next) {
    return next.next_hop == next_hop && next.endpoint == endpoint && !next.is_arp_or_nd &&
           goes_whole(*next.ip, next.offload, mtu) && queue.admission(now) == Admission::kAccept;
  };
  if (is_ip_data && hop.waiting.empty() && NextHop::is_named_by(next_hop)) {
    while (!packets.empty() && follows(packets.front().meta())) {
      recent_flows_.note(packets.front());
      post(packets.pop(), hop, queue, now);
    }
  }
  if (is_ip_data && !uses_rc) hop.datagrams_end = queue.pushed();
  return Verdict::kConsumed;
}

// ARP and ND stay on UD (RFC 4755 7).
const Connection* Sender::connection_for(const PacketMeta& meta, Hop& hop, TimePoint now) {
  if (queue_.view.link().mode != Mode::kConnected || meta.is_arp_or_nd ||
      hop.target.qpn == kMulticastQpn) {
    return nullptr;
  }
  const Connection* connection = connections_.connect(hop.connection_id, meta.endpoint,
                                                      hop.resolved.peer, hop.resolved.path, now);
  hop.misses_connection_until = is_established(connection)
                                    ? kNever
                                    : std::min(hop.misses_connection_until, now + kConnectionGrace);
  return connection;
}

std::optional<Verdict> Sender::plan_first(PacketList& packets, const Hop& hop,
                                          const Connection* connection, size_t mtu, TimePoint now) {
  const Packet& packet = packets.front();
  PacketMeta& meta = packet.meta();
  const auto plan = plan_segments(payload_of(packet), *meta.ip, meta.offload, mtu,
                                  meta.next_hop.is_multicast(), spare_fragment_id_);
  // The host would remember an error for ten minutes, and a first connection takes milliseconds.
  const bool expects_connection = connection != nullptr &&
                                  connection->state == Connection::State::kConnecting &&
                                  connection->failures == 0;
  if (expects_connection && (!plan || plan->kind == SegmentPlan::Kind::kIpv4Fragments)) {
    return Verdict::kUnresolved;
  }
  if (plan) {
    meta.plan = *plan;
    return std::nullopt;
  }
  if (connection != nullptr && !is_established(connection) && now < hop.misses_connection_until) {
    return drop_first(packets, Drop::kTxConnectionLost);
  }
  if (Packet refused = keep_last_segment(packet, mtu, queue_.datapath.pool())) {
    handover_.punt(std::move(refused));
    queue_.counters.add(Count::kTxGenerated);
    queue_.counters.add(Drop::kTxTooBig);
    return std::nullopt;
  }
  // The Interface writes the error, which quotes no more than this.
  meta.exceeded_mtu = static_cast<uint16_t>(mtu);
  packet.resize(std::min(packet.bytes().size(), kIpoibHeaderSize + kLargestIcmpError));
  handover_.punt(packets.pop());
  queue_.counters.add(Drop::kTxTooBig);
  return Verdict::kConsumed;
}

[[gnu::always_inline, gnu::flatten]] inline void Sender::post(Packet packet, const Hop& hop,
                                                              SendQueue& queue, TimePoint now) {
  Counters& counters = queue_.counters;
  PacketMeta& meta = packet.meta();
  SegmentPlan& plan = meta.plan;
  meta.target = hop.target;
  counters.add(Count::kTxGenerated, plan.segment_count(payload_of(packet).size()) - 1);
  plan.leaves_checksum = queue_.datapath.offloads_checksums() && &queue == hop.datagrams &&
                         meta.ip && adapter_can_checksum(*meta.ip, meta.offload, plan);
  if (plan.kind == SegmentPlan::Kind::kTcpSegments) {
    counters.add(Count::kTxSegmented);
  } else if (!plan.leaves_checksum) {
    complete_checksum(payload_of(packet), meta.offload);
  }
  if (plan.kind == SegmentPlan::Kind::kIpv4Fragments) {
    counters.add(Count::kTxFragmented);
    ++spare_fragment_id_;
  }
  queue_.datapath.send(queue, std::move(packet), now);
}

// A bridge floods to us what it has no port for, and has then delivered it already. But a guest
// that has moved here still knows its new neighbours by their synthetic MACs. Its data is turned
// back, and its ARP and ND are not, so that it soon asks again and learns their real MACs.
Verdict Sender::turn_back(Packet packet, const Mac& to) {
  queue_.counters.add(Count::kTxLocal);
  PacketMeta& meta = packet.meta();
  if (meta.next_hop == to || meta.is_arp_or_nd) return Verdict::kConsumed;
  if (meta.offload.segment_size == 0) complete_checksum(payload_of(packet), meta.offload);
  const MutableBytes frame(payload_of(packet).data() - EthernetHeader::kSize,
                           EthernetHeader::kSize + meta.ip->length);
  EthernetHeader{to, kUnknownSenderMac, meta.ip->ether_type()}.write(frame);
  const std::array pieces{Bytes(frame)};
  queue_.counters.add(Count::kRxGenerated);
  queue_.host.deliver(std::array{HostFrame{meta.offload, pieces}}, queue_.counters);
  return Verdict::kConsumed;
}

}  // namespace ipoib
