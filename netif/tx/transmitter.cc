#include "netif/tx/transmitter.h"

#include "datapath/wire/icmp.h"
#include "netif/host/delivery.h"
#include "netif/offload/gso.h"

namespace ipoib {
namespace {

// Only patience and the limits on waiting need this timer. Room in a send queue never does.
constexpr Duration kWaitTick = kPatience / 4;
constexpr size_t kAnnouncementsPerTurn = 32;
constexpr size_t kMaxOwnFrames = 128;
constexpr size_t kSplitDatagramsPerTurn = 64;

static_assert(Transmitter::kMaxNextHops > PacketPool::kLargeCount + PacketPool::kSmallCount,
              "some next hop must have nothing waiting");

// Of an IP packet. Ports are left out, since a fragment has none.
uint64_t flow_hash(const Packet& packet) {
  const IpHeader& ip = *packet.meta().ip;
  return hash_bytes(ip.addresses(payload_of(packet)), raw(ip.is_v6 ? IpProtocol{} : ip.protocol));
}

uint64_t flow_bit(const Packet& packet) {
  return packet.meta().is_arp_or_nd ? 1 : uint64_t{2} << flow_hash(packet) % 63;
}

uint64_t flow_and_next_hop(const Packet& packet) {
  return hash_combine(flow_hash(packet), packet.meta().next_hop.hash());
}

// As against what every host sends to keep its place on the link.
bool is_own_traffic(const Packet& packet) {
  const PacketMeta& meta = packet.meta();
  return !meta.is_arp_or_nd &&
         !(meta.next_hop.is_multicast() && reports_membership(payload_of(packet), *meta.ip));
}

}  // namespace

Transmitter::Transmitter(LocalPort& port, Endpoints& endpoints, Outbound& outbound, Router& router,
                         Announcer& announcer, Teamwork& teamwork, HostPort& host)
    : port_(port),
      datapath_(port.datapath),
      counters_(port.counters),
      endpoints_(endpoints),
      router_(router),
      announcer_(announcer),
      teamwork_(teamwork),
      host_(host),
      outbound_(outbound),
      splitter_(datapath_.pool(), counters_),
      spare_fragment_id_(static_cast<uint16_t>(port.random.next())) {}

bool Transmitter::poll(TimePoint now) {
  hold_.start_turn(now);
  if (!datapath_.pool().has_large()) reclaim_buffers(now);
  bool moved = release_waiting(now);
  if (from_host_.empty()) {
    if (is_reading_ && unstaged_.empty()) moved |= read_host(now);
    moved |= stage_host_frames(now);
  }
  moved |= release_early_frames(now);
  moved |= place_all(readdressed_, now);
  if (readdressed_.empty()) moved |= place_all(from_host_, now);

  announcer_.poll(now);
  while (from_link_.size() < kAnnouncementsPerTurn) {
    Packet frame = announcer_.next(datapath_.pool());
    if (!frame) break;
    originate(std::move(frame), now);
  }
  moved |= place_all(from_link_, now);

  datapath_.flush();
  return moved;
}

bool Transmitter::originate(Packet frame, TimePoint now) {
  if (from_link_.size() >= kMaxOwnFrames) return false;
  counters_.add(Count::kTxGenerated);
  stage(std::move(frame), Outbound::Origin::kLink, now);
  return true;
}

TimePoint Transmitter::next_deadline(TimePoint now) const {
  const bool is_waiting = !from_host_.empty() || !from_link_.empty() || !readdressed_.empty() ||
                          !waiting_hops_.empty() || !datapath_.pool().has_large();
  return is_waiting ? std::min(now + kWaitTick, hold_.deadline()) : kNever;
}

size_t Transmitter::backlog() const {
  size_t packets = unstaged_.size() + from_host_.size() + readdressed_.size() + from_link_.size() +
                   early_frames_.size();
  for (const Hop* hop : waiting_hops_) packets += hop->waiting.size();
  return packets;
}

bool Transmitter::read_host(TimePoint now) {
  const bool took_any = teamwork_.read_host(host_, unstaged_);
  if (!took_any) hold_.note_caught_up();
  behind_since_ = took_any ? std::min(behind_since_, now) : kNever;
  return took_any;
}

// True if a run was split, wholly or in part.
bool Transmitter::stage_host_frames(TimePoint now) {
  bool has_split = false;
  for (size_t budget = kSplitDatagramsPerTurn;; has_split = true) {
    stage_up_to_a_run(unstaged_, now);
    PacketList datagrams;
    if (unstaged_.empty() || !splitter_.split_first(unstaged_, datagrams, budget)) return has_split;
    budget -= datagrams.size();
    stage_up_to_a_run(datagrams, now);
  }
}

void Transmitter::stage_up_to_a_run(PacketList& frames, TimePoint now) {
  while (!frames.empty() && !UdpGso::is_run(frames.front().meta().offload)) {
    const auto header = load_array<EthernetHeader::kSize>(frames.front().room(), 0);
    const size_t staged = from_host_.size();
    stage(frames.pop(), Outbound::Origin::kHost, now);
    if (from_host_.size() > staged) Outbound::translate_followers(header, frames, from_host_);
  }
}

void Transmitter::stage(Packet frame, Outbound::Origin origin, TimePoint now) {
  switch (outbound_.translate(frame, origin, now)) {
    case Outbound::Fate::kTranslated:
      return (origin == Outbound::Origin::kHost ? from_host_ : from_link_).push(std::move(frame));
    case Outbound::Fate::kTooEarly:
      if (early_frames_.size() < kMaxEarlyFrames &&
          early_frames_.large_count() < kShareLargePackets) {
        return early_frames_.push(std::move(frame));
      }
      return counters_.add(Drop::kTxTooManyGuests);
    case Outbound::Fate::kEnded: return;
  }
}

// A guest gets its channel here and nowhere else, so no later frame of its can pass these.
bool Transmitter::release_early_frames(TimePoint now) {
  if (!endpoints_.poll(now)) return false;
  for (size_t left = early_frames_.size(); left > 0; --left) {
    stage(early_frames_.pop(), Outbound::Origin::kHost, now);
  }
  return true;
}

bool Transmitter::place_all(PacketList& staged, TimePoint now) {
  const size_t before = staged.size();
  while (!staged.empty() && place_first(staged, now)) {
  }
  return staged.size() != before;
}

// False if the packet has to stay staged.
bool Transmitter::place_first(PacketList& staged, TimePoint now) {
  Hop& hop = hop_of(staged.front());
  const bool may_pass = hop.waiting.empty() || (hop.waiting_flows & flow_bit(staged.front())) == 0;
  if (const auto alias =
          may_pass ? router_.route_for(staged.front(), hop.route, now).alias : std::nullopt) {
    staged.front().meta().next_hop = *alias;
    return true;
  }
  if (is_own_traffic(staged.front())) hold_.note_packet(&hop, now);
  note_taken(staged.front(), now);
  if (may_pass) {
    const Outcome outcome = send_first(staged, hop, now);
    if (outcome == Outcome::kConnectionFull) return hold_or_shed(staged, Drop::kTxPeerStalled, now);
    if (outcome != Outcome::kNoWayYet) return outcome == Outcome::kGone;
  }
  if (hop.waiting.empty()) {
    hop.waiting_flows = 0;
    hop.waiting_since = hop.progress_at = now;
    waiting_hops_.push_back(&hop);
  }
  switch (admit_to_share(hop.waiting.size(), hop.waiting.large_count(),
                         now >= hop.progress_at + kPatience)) {
    case Admission::kWait: return hold_or_shed(staged, Drop::kTxNeighbourQueueFull, now);
    case Admission::kShed: drop_first(staged, Drop::kTxNeighbourQueueFull); break;
    case Admission::kAccept:
      hop.waiting_flows |= flow_bit(staged.front());
      hop.waiting.push(staged.pop());
      break;
  }
  return true;
}

// False if the packet stays staged.
bool Transmitter::hold_or_shed(PacketList& staged, Drop reason, TimePoint now) {
  if (hold_.hold(now)) return false;
  drop_first(staged, reason);
  return true;
}

bool Transmitter::release_waiting(TimePoint now) {
  bool moved = false;
  std::erase_if(waiting_hops_, [&](Hop* hop) {
    Outcome outcome = Outcome::kGone;
    while (!hop->waiting.empty() &&
           (outcome = send_first(hop->waiting, *hop, now)) == Outcome::kGone) {
      hop->progress_at = now;
      moved = true;
    }
    if (outcome == Outcome::kAliased) {
      readdress_waiting(*hop, *router_.route_for(hop->waiting.front(), hop->route, now).alias);
      moved = true;
    }
    if (outcome == Outcome::kNoWayYet && now >= hop->progress_at + kLongestWait) {
      const Route& route = router_.route_for(hop->waiting.front(), hop->route, now);
      counters_.add(route.state == Reachability::kReady ? Drop::kTxPeerStalled : route.loss,
                    hop->waiting.clear());
    }
    return hop->waiting.empty();
  });
  return moved;
}

// The host may have learnt the new MAC meanwhile, and sent later packets of a flow straight to it.
void Transmitter::readdress_waiting(Hop& hop, const Mac& alias) {
  while (!hop.waiting.empty()) {
    Packet packet = hop.waiting.pop();
    packet.meta().next_hop = alias;
    if (!packet.meta().is_arp_or_nd &&
        recent_flows_.has_sent_since(flow_and_next_hop(packet), hop.waiting_since)) {
      counters_.add(Drop::kTxOvertaken);
    } else {
      readdressed_.push(std::move(packet));
    }
  }
}

void Transmitter::note_taken(const Packet& packet, TimePoint now) {
  if (waiting_hops_.empty() || packet.meta().is_arp_or_nd) return;
  recent_flows_.note(flow_and_next_hop(packet), now);
}

// Each dead peer holds only its share of the pool, but enough of them could hold it all.
void Transmitter::reclaim_buffers(TimePoint now) {
  datapath_.abandon_stalled_connections(now);
  std::erase_if(waiting_hops_, [&](Hop* hop) {
    if (datapath_.pool().has_large() || now < hop->progress_at + kPatience) return false;
    counters_.add(Drop::kTxNoBuffer, hop->waiting.clear());
    return true;
  });
}

Transmitter::Hop& Transmitter::hop_of(const Packet& packet) {
  const PacketMeta& meta = packet.meta();
  const bool follows = last_hop_ != nullptr && last_hop_->first.mac == meta.next_hop &&
                       last_hop_->first.endpoint == meta.endpoint;
  return follows ? last_hop_->second : look_up(NextHop::of(packet));
}

Transmitter::Hop& Transmitter::look_up(const NextHop& key) {
  auto found = hops_.find(key);
  if (found == hops_.end()) {
    if (hops_.size() >= kMaxNextHops) {
      std::erase_if(hops_, [](const auto& entry) { return entry.second.waiting.empty(); });
    }
    found = hops_.try_emplace(key).first;
    if (waiting_hops_.capacity() < hops_.size()) waiting_hops_.reserve(2 * hops_.size());
  }
  last_hop_ = NextHop::is_named_by(key.mac) ? &*found : nullptr;
  return found->second;
}

Transmitter::Outcome Transmitter::send_first(PacketList& packets, Hop& hop, TimePoint now) {
  const Packet& packet = packets.front();
  const PacketMeta& meta = packet.meta();
  const Route& route = router_.route_for(packet, hop.route, now);
  if (route.state == Reachability::kFailed) return drop_first(packets, route.loss);
  if (route.state == Reachability::kResolving) return Outcome::kNoWayYet;
  if (route.alias) return Outcome::kAliased;
  if (route.local != nullptr) return keep_local(packets.pop(), *route.local);

  const bool uses_rc = route.connection != nullptr && !meta.is_arp_or_nd;
  if (uses_rc && !route.datagrams->has_finished_before(hop.datagrams_end))
    return Outcome::kNoWayYet;
  SendQueue& queue = uses_rc ? *route.connection : *route.datagrams;
  switch (queue.admission(now)) {
    case Admission::kWait: return uses_rc ? Outcome::kConnectionFull : Outcome::kDatagramsFull;
    case Admission::kShed: return drop_first(packets, Drop::kTxPeerStalled);
    case Admission::kAccept: break;
  }

  const size_t mtu = uses_rc ? route.connection_mtu : route.datagram_mtu;
  if (meta.ip && !goes_whole(*meta.ip, meta.offload, mtu)) {
    if (const auto outcome = plan_first(packets, route, mtu)) return *outcome;
  }
  const bool is_data = !meta.is_arp_or_nd;
  const Qpn endpoint = meta.endpoint;
  const Mac next_hop = meta.next_hop;
  send(packets.pop(), route, queue, now);

  // All of the above would come out the same for these.
  const auto follows = [&](const PacketMeta& next) {
    return next.next_hop == next_hop && next.endpoint == endpoint && !next.is_arp_or_nd &&
           goes_whole(*next.ip, next.offload, mtu) && queue.admission(now) == Admission::kAccept;
  };
  if (is_data && hop.waiting.empty() && NextHop::is_named_by(next_hop)) {
    while (!packets.empty() && follows(packets.front().meta())) {
      note_taken(packets.front(), now);
      send(packets.pop(), route, queue, now);
    }
  }
  if (is_data && !uses_rc) hop.datagrams_end = queue.pushed();
  return Outcome::kGone;
}

std::optional<Transmitter::Outcome> Transmitter::plan_first(PacketList& packets, const Route& route,
                                                            size_t mtu) {
  const Packet& packet = packets.front();
  PacketMeta& meta = packet.meta();
  const auto plan = plan_segments(payload_of(packet), *meta.ip, meta.offload, mtu,
                                  meta.next_hop.is_multicast(), spare_fragment_id_);
  // The host would remember an error for ten minutes, and the connection is moments away.
  if (route.expects_connection && !meta.is_arp_or_nd &&
      (!plan || plan->kind == SegmentPlan::Kind::kIpv4Fragments)) {
    return Outcome::kNoWayYet;
  }
  if (!plan && route.misses_connection) return drop_first(packets, Drop::kTxConnectionLost);
  if (!plan) {
    report_too_big(packet, mtu);
    return drop_first(packets, Drop::kTxTooBig);
  }
  meta.plan = *plan;
  return std::nullopt;
}

Transmitter::Outcome Transmitter::drop_first(PacketList& packets, Drop reason) {
  packets.pop();
  counters_.add(reason);
  return Outcome::kGone;
}

[[gnu::always_inline, gnu::flatten]] inline void Transmitter::send(Packet packet,
                                                                   const Route& route,
                                                                   SendQueue& queue,
                                                                   TimePoint now) {
  PacketMeta& meta = packet.meta();
  const SegmentPlan& plan = meta.plan;
  meta.target = route.target;
  counters_.add(Count::kTxGenerated, plan.segment_count(payload_of(packet).size()) - 1);
  meta.plan.leaves_checksum = datapath_.offloads_checksums() && &queue == route.datagrams &&
                              meta.ip && adapter_can_checksum(*meta.ip, meta.offload, plan);
  if (plan.kind == SegmentPlan::Kind::kTcpSegments) {
    counters_.add(Count::kTxSegmented);
  } else if (!meta.plan.leaves_checksum) {
    complete_checksum(payload_of(packet), meta.offload);
  }
  if (plan.kind == SegmentPlan::Kind::kIpv4Fragments) {
    counters_.add(Count::kTxFragmented);
    ++spare_fragment_id_;
  }
  datapath_.send(queue, std::move(packet), now);
}

// A bridge floods to us what it has no port for, and has then delivered it already. But a guest
// that has moved here knows its new neighbours by the MACs that stood for them over there. Its data
// is turned back, and its ARP and ND are not, so that it soon asks afresh and learns the real ones.
Transmitter::Outcome Transmitter::keep_local(Packet packet, const Endpoint& to) {
  counters_.add(Count::kTxLocal);
  PacketMeta& meta = packet.meta();
  if (meta.next_hop == to.mac || meta.is_arp_or_nd) return Outcome::kGone;
  if (meta.offload.segment_size == 0) complete_checksum(payload_of(packet), meta.offload);
  const MutableBytes frame(payload_of(packet).data() - EthernetHeader::kSize,
                           EthernetHeader::kSize + meta.ip->length);
  EthernetHeader{to.mac, kUnknownSenderMac, meta.ip->ether_type()}.write(frame);
  tell_host(host_, frame, Count::kRxGenerated, counters_, meta.offload);
  return Outcome::kGone;
}

void Transmitter::report_too_big(const Packet& packet, size_t mtu) {
  const PacketMeta& meta = packet.meta();
  std::array<uint8_t, EthernetHeader::kSize + kLargestIcmpError> frame;
  const size_t size = write_too_big(MutableBytes(frame).subspan(EthernetHeader::kSize),
                                    payload_of(packet), *meta.ip, port_.info.gid.guid(), mtu);
  if (size == 0) return;
  EthernetHeader{endpoints_.find(meta.endpoint)->mac,
                 meta.next_hop.is_multicast() ? kUnknownSenderMac : meta.next_hop,
                 meta.ip->ether_type()}
      .write(frame);
  tell_host(host_, Bytes(frame).first(EthernetHeader::kSize + size), Count::kTxTooBigErrors,
            counters_);
}

}  // namespace ipoib
