#include "netif/interface.h"

#include "datapath/base/log.h"
#include "datapath/base/overloaded.h"

namespace ipoib {
namespace {

constexpr Duration kFlushLimit = 1s;
constexpr Duration kLeaveLimit = 1s;
constexpr Duration kTeardownLimit = 1s;
constexpr size_t kProbesPerTurn = 32;

}  // namespace

Interface::Interface(ManagementPort& management, HostControl& host, std::deque<QueueRings>& rings,
                     const InterfaceConfig& config)
    : queues_(rings, counters_),
      accepting_queues_(config.accepting_queues),
      fabric_{management, *this, counters_},
      cm_(fabric_, config.supports_connections),
      control_(fabric_, config.pkey, config.seed),
      tables_{host,
              counters_,
              queues_,
              hops_,
              control_,
              {{config.qpn, config.guest_limit, std::min(queues_.size(), accepting_queues_)},
               hops_,
               queues_,
               counters_}},
      holds_frames_until_(config.holds_frames_until),
      published_{.mode = config.mode} {
  if (config.follows_group_mtu) automatic_mtu_ = default_mtu(config.mode);
  follow_carrier(kAtOnce);
}

void Interface::set_host(const HostState& host, TimePoint now) {
  if (host.mtu != host_state_.mtu && host.mtu != automatic_mtu_) automatic_mtu_.reset();
  host_state_ = host;
  tables_.endpoints.set_host(host);
  tables_.host_addresses.set_host(host, now);
  groups_.set_host(host, now);
  if (phase_ == Phase::kRunning) control_.set_enabled(host.is_up);
  // What waits was sent before the bond left us.
  if (host.bond) holds_frames_until_ = {};
  const BondFollower::Change change = bond_.set_state(host.bond, now);
  if (change != BondFollower::Change::kNone) announce_again(now);
  if (change == BondFollower::Change::kBecameActive) groups_.set_carrier(can_host_answer_, now);
}

void Interface::announce_again(TimePoint now) {
  tables_.announcer.set_carrier(can_host_answer_, now);
  tables_.host_addresses.set_carrier(can_host_answer_, now);
  tables_.guest_addresses.ask_all_again();
  if (can_host_answer_) bond_.search(now);
}

void Interface::note_host_reported(TimePoint now) {
  hops_.invalidate(HopTable::kHostReport);
  admission_.handle_requests(now);
}

// The queues are told at once, so that they know before the host uses the mode's MTU.
void Interface::set_mode(Mode mode) {
  if (std::exchange(published_.mode, mode) != mode) queues_.send_to_all(published_);
}

void Interface::set_mtu(std::optional<size_t> mtu) {
  automatic_mtu_ = mtu ? std::nullopt : std::optional(natural_mtu());
  tables_.host.set_mtu(mtu.value_or(natural_mtu()));
}

size_t Interface::natural_mtu() const {
  const MemberRecord* broadcast = control_.broadcast();
  if (mode() == Mode::kConnected || broadcast == nullptr) return default_mtu(mode());
  return datagram_mtu(broadcast->mtu.code);
}

bool Interface::poll(TimePoint now) {
  bool worked = poll_fabric(now);
  follow_carrier(now);
  // A backlog ends the round, and the next one starts with the queue that was left out.
  for (unsigned served = 0; served < queues_.size() && !queues_.is_backed_up(); ++served) {
    worked |= serve(std::exchange(next_queue_, (next_queue_ + 1) % queues_.size()), now);
  }
  worked |= poll_neighbours(now);
  worked |= groups_.poll(now);
  worked |= continue_shutdown(now);
  publish_snapshot(now);
  worked |= queues_.flush();
  return worked;
}

TimePoint Interface::prepare_to_sleep(TimePoint now) {
  if (poll(now)) return kAtOnce;
  return std::min({fabric_.management.prepare_to_sleep(), control_.next_deadline(),
                   tables_.announcer.next_deadline(), tables_.host_addresses.next_deadline(),
                   tables_.prober.next_deadline(), tables_.snooper.next_deadline(),
                   tables_.local_groups.next_deadline(), tables_.guest_addresses.next_deadline(),
                   bond_.next_deadline(), phase_deadline_,
                   now < holds_frames_until_ ? holds_frames_until_ : kNever});
}

bool Interface::poll_fabric(TimePoint now) {
  fabric_.management.advance(now);
  const auto handle_cm = [this](const MadPacket& packet) {
    receive_cm(packet.bytes(), {.path = vector_back(packet.peer, packet.service_level,
                                                    packet.path_bits, packet.grh),
                                .local_endpoint = tables_.endpoints.host().id});
  };
  bool worked = control_.poll(handle_cm, now);
  while (const auto answer = cm_.kernel() != nullptr ? cm_.kernel()->receive() : std::nullopt) {
    queues_.send(queue_for(answer->message, queues_.size(), accepting_queues_), *answer);
    worked = true;
  }
  return worked;
}

// Each ring has its own budget, so a flood on one delays the others by one batch.
bool Interface::serve(unsigned queue, TimePoint now) {
  QueueRings& rings = queues_[queue];
  bool worked = handle_requests(queue, now);
  follow_carrier(now);
  worked |= rings.fabric_punts.receive(
      Overloaded{[&](const PuntedFromFabric& punt, MutableBytes frame) {
                   if (EthernetHeader::parse(frame)->type == EtherType::kConnectionManagement) {
                     handle_cm_datagram(punt.source, frame.subspan(EthernetHeader::kSize));
                   } else {
                     rx_.handle_punt(queue, punt.source, frame, now);
                   }
                   return true;
                 },
                 [&](const TooBigForEndpoint& packet, Bytes frame) {
                   rx_.report_too_big(packet, frame, now);
                   return true;
                 }});
  worked |= rings.host_punts.receive([&](const PacketTransfer& punt, Bytes packet) {
    if (!queues_.can_inject()) return false;
    tx_.handle_punt(punt.meta, packet, now);
    return true;
  });
  return worked;
}

bool Interface::handle_requests(unsigned queue, TimePoint now) {
  const Overloaded handle{
      [&](const HopRequest& request) { resolver_.answer(queue, request, now); },
      [&](const AttachmentOutcome& outcome) {
        control_.groups().finish_attachment(outcome, now);
        follow_carrier(now);
      },
      [&](const GuestRequest& request) { admission_.request(request.mac, queue, now); },
      [&](const QueuePairMade& made) { follow_queue_pair(made, now); },
      [&](const GuestMovedIn& /*guest*/) {
        if (has_carrier_) tables_.snooper.ask_everyone(now);
      },
      [&](const SourceSeen& seen) {
        Endpoint& from = *tables_.endpoints.find(seen.endpoint);
        if (from.has_queue_pair())
          tables_.guest_addresses.note_sent(from, seen.source, seen.next_hop, now);
      },
      [&](const CmPacket& packet) {
        packet.peer.transport == CmTransport::kDatagram
            ? queues_.offer(tables_.endpoints.find(packet.peer.local_endpoint)->queue,
                            CmDatagram{packet})
            : cm_.send(packet);
      },
      [&](const ForgetKernelExchange& exchange) { cm_.kernel()->forget(exchange.id); },
      [&](const PhaseEnded& ended) { queues_done_ += ended.phase == phase_ ? 1 : 0; }};
  return queues_[queue].requests.receive([&](const auto& request, Bytes /*payload*/) {
    handle(request);
    return true;
  });
}

void Interface::follow_queue_pair(const QueuePairMade& made, TimePoint now) {
  Endpoint& endpoint = *tables_.endpoints.find(made.endpoint);
  if (&endpoint != &tables_.endpoints.host()) return admission_.set_qpn(endpoint, made.qpn, now);
  // To peers it is as though the daemon had restarted. Carrier is off until the broadcast group is
  // attached, and its return is announced.
  tables_.endpoints.set_qpn(endpoint, *made.qpn);
  control_.groups().attach_again();
  follow_carrier(now);
}

void Interface::handle_cm_datagram(const RxSource& source, Bytes mad) {
  if (source.is_connected || source.is_to_group) return counters_.add(Drop::kRxMalformed);
  counters_.add(Count::kRxCmMessages);
  const AddressVector back =
      vector_back(source.lid, source.service_level, source.path_bits, source.grh);
  receive_cm(mad, {CmTransport::kDatagram, back, source.qpn, source.endpoint});
}

void Interface::receive_cm(Bytes mad, const CmPeer& from) {
  const auto message = CmMessage::parse(mad);
  if (!message) return counters_.add(Drop::kMadMalformed);
  queues_.offer(queue_for(*message, queues_.size(), accepting_queues_), CmPacket{from, *message});
}

bool Interface::poll_neighbours(TimePoint now) {
  bool is_host_busy = false;
  for (unsigned queue = 0; queue < queues_.size(); ++queue) {
    is_host_busy |= queues_[queue].is_behind_host.load(std::memory_order_relaxed);
  }
  bool worked = tables_.host_addresses.poll(is_host_busy, now);
  worked |= tables_.prober.poll(now);
  worked |= tables_.guest_addresses.poll(now);
  bond_.poll(now);
  tables_.announcer.poll(now);
  for (size_t count = 0; count < kProbesPerTurn && queues_.can_inject(); ++count) {
    const std::optional<NeighbourProbe> probe = tables_.announcer.pop();
    if (!probe) break;
    std::array<uint8_t, NeighbourProbe::kLargestFrame> room;
    tx_.originate(probe->write(room), now);
    worked = true;
  }
  return worked;
}

void Interface::port_opened(const LocalPort& port) {
  queues_.send_to_all(PortOpened{port, cm_.standard_transport()});
}

void Interface::port_closed(bool is_enabled) {
  hops_.invalidate_all();
  queues_.send_to_all(PortClosed{is_enabled});
}

void Interface::follow_carrier(TimePoint now) {
  const LinkAddress before = address();
  tables_.endpoints.set_port(control_.port().info.gid, cm_.hears_qp1());
  const MemberRecord* broadcast = control_.broadcast();
  const bool carrier = broadcast != nullptr;
  if (carrier ? broadcast_ != *broadcast : broadcast_.has_value()) {
    broadcast_ = carrier ? std::optional(*broadcast) : std::nullopt;
    hops_.invalidate_all();
  }
  if (carrier && automatic_mtu_ && automatic_mtu_ != natural_mtu()) set_mtu(std::nullopt);
  // Until the host's queue runs, it would drop its answers to us and to the peers that we alert.
  const bool can_answer = carrier && host_state_.is_running;
  const bool could_answer = std::exchange(can_host_answer_, can_answer);
  if (can_answer != could_answer || address() != before) announce_again(now);
  if (can_answer != could_answer) groups_.set_carrier(can_answer, now);
  const PortInfo& port = control_.port().info;
  const auto speed = static_cast<uint32_t>(port.active ? port.rate * 1000 : 0);
  if (std::exchange(speed_, speed) != speed) tables_.host.set_speed(speed);
  if (std::exchange(has_carrier_, carrier) == carrier) return;

  counters_.add(Count::kCarrierChanges);
  tables_.host.set_carrier(carrier);
  if (carrier) {
    holds_frames_until_ = {};
    tables_.neighbours.suspect_all(now);
    log::info("carrier on, as {}", to_string(address()));
  } else if (phase_ == Phase::kRunning) {
    log::info("carrier off: {}", control_.why_no_carrier());
  }
}

void Interface::publish_snapshot(TimePoint now) {
  const Group* broadcast = control_.groups().broadcast();
  const bool knows_host = host_state_.mac != Mac{};
  const LinkSnapshot snapshot{
      .phase = std::min(phase_, Phase::kDraining),
      .mode = mode(),
      .reads_host = phase_ == Phase::kRunning && knows_host && now >= holds_frames_until_,
      .is_joined = broadcast != nullptr && broadcast->state() == Reachability::kReady,
      .port = address().id.gid.guid(),
      .lmc = control_.port().info.lmc,
      .takes_offloads = host_state_.takes_offloads,
      .gro = host_state_.gro,
      .smallest_mtu = tables_.endpoints.smallest_mtu()};
  if (std::exchange(published_, snapshot) != snapshot) queues_.send_to_all(snapshot);
}

void Interface::shut_down(TimePoint now) {
  if (phase_ != Phase::kRunning) return;
  phase_ = Phase::kStopping;
  phase_deadline_ = now + kFlushLimit;
}

// True if it moved on a step.
bool Interface::continue_shutdown(TimePoint now) {
  if (phase_ == Phase::kRunning || phase_ == Phase::kFinished) return false;
  bool is_done = queues_done_ == queues_.size();
  if (phase_ == Phase::kLeaving) is_done &= control_.has_left();
  for (unsigned queue = 0; phase_ == Phase::kStopping && queue < queues_.size(); ++queue) {
    is_done &= queues_[queue].host_punts.empty() && queues_.can_inject();
  }
  if (!is_done && now < phase_deadline_) return false;

  phase_ = Phase{raw(phase_) + 1};
  queues_done_ = 0;
  if (phase_ == Phase::kLeaving) {
    control_.set_enabled(false);
    phase_deadline_ = now + kLeaveLimit;
  }
  if (phase_ == Phase::kDraining) phase_deadline_ = now + kTeardownLimit;
  if (phase_ == Phase::kFinished) phase_deadline_ = kNever;
  return true;
}

}  // namespace ipoib
