#include "netif/tx/sender.h"

#include "datapath/wire/icmp.h"
#include "netif/offload/gso.h"
#include "netif/offload/tunnel_gso.h"

namespace ipoib {
namespace {

// A peer that has not delivered a packet by then would not answer a fence in time either.
constexpr Duration kLongestFlight = 1s;

bool is_established(const Connection* connection) {
  return connection != nullptr && connection->state == Connection::State::kEstablished;
}

}  // namespace

Egress Sender::find_egress(const Packet& packet, Hop& hop, TimePoint now) {
  using Kind = ResolvedHop::Kind;
  const PacketMeta& meta = packet.meta();
  const ResolvedHop& resolved = hops_.resolve(packet, hop, now);
  if (resolved.kind != Kind::kFabric ||
      (hop.target.address_handle == nullptr && !hops_.prepare(meta.endpoint, hop))) {
    if (resolved.kind == Kind::kUnreachable || resolved.kind == Kind::kLocal)
      return {Egress::Kind::kNowhere};
    return {resolved.kind == Kind::kAlias ? Egress::Kind::kAlias : Egress::Kind::kPending};
  }

  const Connection* connection = connection_for(meta, hop, now);
  const bool uses_rc = is_established(connection);
  const Hop::Transport other = uses_rc ? Hop::Transport::kUd : Hop::Transport::kRc;
  if (hop.transport == other && !meta.is_arp_or_nd && !may_change_transport(hop, now)) return {};
  if (uses_rc)
    return {Egress::Kind::kRc, connection->channel->queue(), connection, connection->mtu};
  return {Egress::Kind::kUd, hop.datagrams, connection, resolved.datagram_mtu};
}

// What went by the old transport must reach the peer's host first.
bool Sender::may_change_transport(Hop& hop, TimePoint now) {
  // One that is no longer there has nothing on the way.
  const Connection* connection = connections_.find_established(hop.connection_id);
  if (connection != nullptr) {
    const SendQueue& old =
        hop.transport == Hop::Transport::kUd ? *hop.datagrams : *connection->channel->queue();
    if (!old.has_finished_before(std::min(hop.transport_end, old.pushed()))) return false;
    if (now < hop.sent_at + kLongestFlight && !std::exchange(hop.has_sent_fence, true))
      connections_.send_fence(hop.connection_id, now);
    if (now < connection->fenced_until) return false;
  }
  hop.transport = Hop::Transport::kNone;
  return true;
}

// ARP and ND stay on UD (RFC 4755 7).
const Connection* Sender::connection_for(const PacketMeta& meta, Hop& hop, TimePoint now) {
  if (queue_.view.link().mode != Mode::kConnected || meta.is_arp_or_nd ||
      hop.target.qpn == kMulticastQpn) {
    return nullptr;
  }
  const uint32_t last_id = hop.connection_id;
  const Connection* connection = connections_.connect(hop.connection_id, meta.endpoint,
                                                      hop.resolved.peer, hop.resolved.path, now);
  // The last one may have come and gone between two packets.
  if (hop.connection_id != last_id && connections_.was_established(last_id))
    hop.misses_connection_until = kNever;
  hop.misses_connection_until = is_established(connection)
                                    ? kNever
                                    : std::min(hop.misses_connection_until, now + kConnectionGrace);
  return connection;
}

// The host would remember an error for ten minutes, and a first connection takes milliseconds.
bool Sender::is_too_big_for_now(const Packet& packet, const Egress& egress) {
  if (egress.connection->state != Connection::State::kConnecting ||
      egress.connection->failures != 0) {
    return false;
  }
  const PacketMeta& meta = packet.meta();
  const auto plan = plan_segments(payload_of(packet), *meta.ip, meta.offload, egress.mtu, false, 0);
  return !plan || plan->kind == SegmentPlan::Kind::kIpv4Fragments;
}

bool Sender::send(Packet packet, Hop& hop, const Egress& egress, TimePoint now) {
  if (egress.kind == Egress::Kind::kNowhere) {
    hop.resolved.kind == ResolvedHop::Kind::kLocal ? turn_back(std::move(packet), hop.resolved.mac)
                                                   : count_drops(hop, hop.resolved.loss);
    return false;
  }

  PacketMeta& meta = packet.meta();
  if (meta.ip && !goes_whole(*meta.ip, meta.offload, egress.mtu)) {
    const auto plan = plan_segments(payload_of(packet), *meta.ip, meta.offload, egress.mtu,
                                    meta.next_hop.is_multicast(), spare_fragment_id_);
    if (plan) {
      meta.plan = *plan;
    } else if (!refuse_as_too_big(packet, hop, egress, now)) {
      return false;
    }
  }

  if (!meta.is_arp_or_nd) {
    hop.transport = egress.kind == Egress::Kind::kRc ? Hop::Transport::kRc : Hop::Transport::kUd;
    hop.transport_end = egress.queue->pushed() + 1;
    hop.sent_at = now;
    hop.has_sent_fence = false;
  }
  post(std::move(packet), hop, *egress.queue, now);
  return true;
}

// True if a part of it is left that can be sent.
bool Sender::refuse_as_too_big(Packet& packet, Hop& hop, const Egress& egress, TimePoint now) {
  if (egress.connection != nullptr && egress.kind == Egress::Kind::kUd &&
      now < hop.misses_connection_until) {
    count_drops(hop, Drop::kTxConnectionLost);
    return false;
  }
  count_drops(hop, Drop::kTxTooBig);
  if (Packet refused = keep_last_segment(packet, egress.mtu, queue_.datapath.pool())) {
    handover_.punt(std::move(refused));
    queue_.counters.add(Count::kTxGenerated);
    return true;
  }
  // The Interface writes the error, which quotes no more than this.
  packet.meta().exceeded_mtu = static_cast<uint16_t>(egress.mtu);
  packet.resize(std::min(packet.bytes().size(), kIpoibHeaderSize + kLargestIcmpError));
  handover_.punt(std::move(packet));
  return false;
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
void Sender::turn_back(Packet packet, const Mac& to) {
  queue_.counters.add(Count::kTxLocal);
  PacketMeta& meta = packet.meta();
  if (meta.next_hop == to || meta.is_arp_or_nd) return;
  if (meta.offload.segment_size == 0) complete_checksum(payload_of(packet), meta.offload);
  const MutableBytes frame(payload_of(packet).data() - EthernetHeader::kSize,
                           EthernetHeader::kSize + meta.ip->length);
  EthernetHeader{to, kUnknownSenderMac, meta.ip->ether_type()}.write(frame);
  const std::array pieces{Bytes(frame)};
  queue_.counters.add(Count::kRxGenerated);
  queue_.host.deliver(std::array{HostFrame{meta.offload, pieces}}, queue_.counters);
}

}  // namespace ipoib
