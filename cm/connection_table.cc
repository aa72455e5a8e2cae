#include "cm/connection_table.h"

#include "datapath/base/log.h"

namespace ipoib {
namespace {

using State = Connection::State;
using Awaits = Connection::Awaits;

constexpr Duration kFirstRetry = 1s;
constexpr Duration kLongestRetry = 64s;
// A connection that breaks sooner counts as a failed attempt. One that breaks later is simply
// opened again.
constexpr Duration kProvenAfter = 1s;
constexpr Duration kActivityCheck = 10s;
// Whatever a peer's message says, we wait no less and no longer than this for its next.
constexpr Duration kShortestWait = 100ms;
constexpr Duration kLongestWait = 5s;
constexpr Duration kDisconnectWait = 250ms;
// A fence or its reply can be lost, like any datagram.
constexpr Duration kFenceWait = 250ms;
// A connection that is suspect is given up after this many looks in a row have found it stalled.
// Counting looks leaves out any time for which we were not running ourselves.
constexpr Duration kStallLook = 50ms;
constexpr unsigned kStalledLooks = 6;
// One place in this many is kept free for connections that are still draining.
constexpr size_t kInboundReserve = 16;

// On a whole second, so that one wake-up serves many connections.
TimePoint next_activity_check(TimePoint now) {
  return std::chrono::floor<std::chrono::seconds>(now + kActivityCheck);
}

Duration wait_asked_by(const CmMessage& message) {
  return std::clamp(decode_timeout(message.timeout), kShortestWait, kLongestWait);
}

// Fences follow the datagrams, whichever transport made the connection.
CmPeer datagram_peer(const Connection& connection) {
  return {CmTransport::kDatagram, connection.cm_peer.path, connection.peer.qpn,
          connection.cm_peer.local_endpoint};
}

}  // namespace

const Connection* ConnectionTable::connect(uint32_t& id, Qpn endpoint, const LinkAddress& peer,
                                           const PathRecord& path, TimePoint now) {
  if (!is_open_) return nullptr;
  const OutboundKey key{peer.id.gid, peer.id.qpn, endpoint};
  auto known = connections_.find(id);
  if (known == connections_.end() || !known->second.is_outbound ||
      known->second.state == State::kClosing || key_of(known->second) != key) {
    const auto listed = outbound_.find(key);
    known = listed != outbound_.end() ? connections_.find(id = listed->second) : connections_.end();
  }
  unsigned failures = 0;
  if (known != connections_.end()) {
    const Connection& existing = known->second;
    // The caller is about to send on it.
    if (existing.suspected_at_packet) agenda_.schedule(id, now + kStallLook);
    const bool has_moved = existing.cm_peer.path.lid != path.destination_lid;
    if (!has_moved && (existing.state != State::kFailed || now < existing.deadline)) {
      return &existing;
    }
    if (!has_moved) failures = existing.failures;
    erase(id, now);
  }
  const uint32_t new_id = free_id();
  RcChannel* channel = open_channel(new_id, Datapath::Role::kSender, endpoint, peer.id);
  if (channel == nullptr) return nullptr;

  const CmTransport transport = peer.accepts_rc ? standard_transport_ : CmTransport::kDatagram;
  id = outbound_[key] = new_id;
  const AddressVector vector = vector_for(path, port_.info);
  const Connection& connection = connections_[id] = {
      .id = id,
      .is_outbound = true,
      .peer = peer.id,
      .cm_peer = {transport, vector, peer.id.qpn, endpoint},
      .path = vector,
      .channel = channel,
      .sent = make_request(port_, local_end(id, *channel), peer.id.qpn, path, transport),
      .failures = failures};
  follow_adapter(id, now);
  return &connection;
}

const Connection* ConnectionTable::find_established(uint32_t id) const {
  const auto found = connections_.find(id);
  const bool is_established = found != connections_.end() && found->second.is_outbound &&
                              found->second.state == State::kEstablished;
  return is_established ? &found->second : nullptr;
}

void ConnectionTable::send_fence(uint32_t id, TimePoint now) {
  Connection& connection = connections_.at(id);
  if (!connection.received.wants_fences) return;
  connection.fenced_until = now + kFenceWait;
  owner_.send_cm({datagram_peer(connection),
                  {.kind = CmKind::kFence,
                   .transaction = ++connection.fence,
                   .local_id = id,
                   .remote_id = connection.remote_id}});
}

// A fence comes from any of the peer's UD queue pairs, whichever transport made the connection.
void ConnectionTable::handle_fence(const CmMessage& message, const CmPeer& from) {
  const auto found = connections_.find(message.remote_id);
  if (found == connections_.end() || found->second.remote_id != message.local_id ||
      found->second.cm_peer.path.lid != from.path.lid) {
    return counters_.add(Drop::kMadUnexpected);
  }
  Connection& connection = found->second;
  if (message.kind == CmKind::kFenceReply) {
    if (message.transaction == connection.fence) connection.fenced_until = {};
    return;
  }
  const CmPeer to = datagram_peer(connection);
  owner_.send_cm({to, make_answer(CmKind::kFenceReply, message)});
}

void ConnectionTable::open(const LocalPort& port, CmTransport standard, TimePoint now) {
  port_ = port;
  standard_transport_ = standard;
  is_open_ = true;
  if (!std::exchange(is_suspended_, false)) return;
  for (auto& [id, connection] : connections_) {
    send_and_await(connection, connection.sent, 1, kDisconnectWait, now);
  }
}

void ConnectionTable::close_all(TimePoint now) {
  is_open_ = is_suspended_ = false;
  for (const uint32_t id : ids()) {
    // One that was closing while we were suspended has no timer.
    agenda_.schedule(id, now);
    disconnect(id, now);
  }
}

void ConnectionTable::suspend(TimePoint now) {
  close_all(now);
  is_suspended_ = true;
}

void ConnectionTable::suspect_port(const Gid& gid, TimePoint now) {
  for (auto entry = outbound_.lower_bound({gid, {}, {}});
       entry != outbound_.end() && std::get<Gid>(entry->first) == gid;) {
    const uint32_t id = entry++->second;
    Connection& connection = connections_.at(id);
    if (connection.state == State::kFailed) {
      erase(id, now);
    } else if (connection.state == State::kConnecting) {
      connection.resends_left = std::max(connection.resends_left, 1U);
    } else {
      connection.suspected_at_packet = connection.channel->sent();
      if (!connection.channel->queue()->is_idle()) agenda_.schedule(id, now);
    }
  }
}

void ConnectionTable::close_with(const PeerId& peer, TimePoint now) {
  for (const uint32_t id : ids()) {
    if (connections_.at(id).peer == peer) disconnect(id, now);
  }
}

void ConnectionTable::close_at(Qpn endpoint, TimePoint now) {
  for (const uint32_t id : ids()) {
    if (connections_.at(id).cm_peer.local_endpoint == endpoint) disconnect(id, now);
  }
}

void ConnectionTable::receive(const CmPacket& packet, TimePoint now) {
  const auto& [from, message] = packet;
  if (message.kind == CmKind::kRequest) return handle_request(message, from, now);
  if (is_fence(message.kind)) return handle_fence(message, from);

  const uint32_t id = message.remote_id;
  const auto found = connections_.find(id);
  if (found == connections_.end() || found->second.state == State::kFailed ||
      !found->second.cm_peer.is_same_as(from) ||
      (found->second.state != State::kConnecting && found->second.remote_id != message.local_id)) {
    return handle_unmatched(message, from);
  }
  Connection& connection = found->second;
  const bool is_forming =
      connection.state == State::kConnecting || connection.state == State::kAccepting;
  const bool ends_it =
      message.kind == CmKind::kReject || message.kind == CmKind::kDisconnectRequest;
  if (connection.awaits != Awaits::kPeer && !ends_it) return;
  switch (message.kind) {
    case CmKind::kReply: return handle_reply(id, message, now);
    case CmKind::kReject: return fail(id, "the peer refused: " + to_string(message.reason), now);
    case CmKind::kReadyToUse:
      if (connection.state == State::kAccepting) establish(connection, now);
      return;
    case CmKind::kReceiptAcknowledgement:
      // It buys time at the price of a resend, so a peer cannot keep us waiting for ever.
      if (is_forming && connection.resends_left > 0) {
        --connection.resends_left;
        connection.deadline = std::max(connection.deadline, now + wait_asked_by(message));
      }
      return;
    case CmKind::kDisconnectRequest: handle_unmatched(message, from); return erase(id, now);
    case CmKind::kDisconnectReply:
      if (connection.state == State::kClosing) erase(id, now);
      return;
    case CmKind::kRequest:
    case CmKind::kFence:
    case CmKind::kFenceReply: return;
  }
}

void ConnectionTable::handle_unmatched(const CmMessage& message, const CmPeer& from) {
  if (message.kind == CmKind::kDisconnectRequest) {
    // Always answered, in case our first answer was lost.
    return owner_.send_cm({from, make_answer(CmKind::kDisconnectReply, message)});
  }
  if (message.kind == CmKind::kDisconnectReply) return;  // Both ends hung up at once.
  counters_.add(Drop::kMadUnexpected);
  if (message.kind == CmKind::kReply) {
    reject(message, RejectReason::kInvalidCommunicationId, from);
  }
}

void ConnectionTable::handle_request(const CmMessage& request, CmPeer from, TimePoint now) {
  const AddressVector back = vector_back(request.path, from.path, port_.info);
  // Answers go to the LID that the request came from, with a GRH if its path needs one.
  if (back.global && !from.path.global) {
    from.path = vector_back(from.path.lid, from.path.service_level, from.path.path_bits,
                            Grh{back.gid, port_.info.gid, back.flow_label, back.traffic_class});
  }
  const auto refuse = [&](RejectReason reason) {
    counters_.add(Count::kConnectionsRefused);
    reject(request, reason, from);
  };
  const auto endpoint = owner_.endpoint_with(qpn_asked_for(request));
  if (!is_open_ || !datapath_.supports_connections() || !endpoint) {
    return refuse(RejectReason::kInvalidServiceId);
  }
  if (const auto objection = validate_request(request, back, port_)) return refuse(*objection);
  if (is_repeated(request, from, now)) return;

  make_room_for_inbound(now);
  const PeerId peer{request.ud_qpn, request.path.local_gid};
  const uint32_t id = free_id();
  RcChannel* channel = open_channel(id, Datapath::Role::kReceiver, *endpoint, peer);
  if (channel == nullptr) return refuse(RejectReason::kNoQueuePair);

  inbound_[{peer.gid, request.qpn}] = id;
  connections_[id] = {.id = id,
                      .state = State::kAccepting,
                      .peer = peer,
                      .cm_peer = {from.transport, from.path, from.remote_endpoint, *endpoint},
                      .path = back,
                      .remote_id = request.local_id,
                      .remote_qpn = request.qpn,
                      .mtu = kConnectedMtu,
                      .channel = channel,
                      .sent = make_reply(port_, local_end(id, *channel), request),
                      .received = request,
                      .active_at = now};
  follow_adapter(id, now);
}

// Takes the handshake as far as the adapter has come with the queue pair.
void ConnectionTable::follow_adapter(uint32_t id, TimePoint now) {
  Connection& connection = connections_.at(id);
  RcChannel& channel = *connection.channel;
  const bool is_inbound = !connection.is_outbound;
  if (channel.is_busy()) return;
  connection.sent.qpn = channel.qpn();
  // The queue pair is ready before the REP leaves, since data may come before the RTU.
  if (is_inbound && connection.awaits == Awaits::kCreation && channel.failure() == nullptr) {
    start_queue_pair(
        connection, passive_settings(port_, connection.path, connection.received, connection.sent));
    if (channel.is_busy()) return;
  }

  const bool has_started = std::exchange(connection.awaits, Awaits::kPeer) == Awaits::kStart;
  const CmPeer peer = connection.cm_peer;
  if (channel.failure() != nullptr) {
    if (is_inbound || has_started) {
      reject(connection.received,
             has_started ? RejectReason::kNoResources : RejectReason::kNoQueuePair, peer);
    }
    if (!is_inbound) return fail(id, channel.failure(), now);
    counters_.add(Count::kConnectionsRefused);
    return erase(id, now);
  }
  if (!is_inbound && has_started) {
    establish(connection, now);
    return owner_.send_cm({peer, make_answer(CmKind::kReadyToUse, connection.received)});
  }
  const CmMessage& request = is_inbound ? connection.received : connection.sent;
  send_and_await(connection, connection.sent, request.cm_retries, wait_asked_by(request), now);
}

void ConnectionTable::start_queue_pair(Connection& connection, const ConnectedSettings& settings) {
  connection.awaits = Awaits::kStart;
  datapath_.start_connection(*connection.channel, settings);
}

bool ConnectionTable::is_repeated(const CmMessage& request, const CmPeer& from, TimePoint now) {
  const auto found = inbound_.find({request.path.local_gid, request.qpn});
  if (found == inbound_.end()) return false;
  const Connection& known = connections_.at(found->second);
  if (known.remote_id != request.local_id) {
    // The peer has reused its queue pair, so the old connection is dead at that end.
    erase(known.id, now);
    return false;
  }
  if (known.state == State::kAccepting && known.awaits == Awaits::kPeer) {
    owner_.send_cm({from, known.sent});
  }
  return true;
}

// A Linux peer that is refused does not fall back to UD, so an unfinished or idle connection
// makes way instead.
void ConnectionTable::make_room_for_inbound(TimePoint now) {
  const size_t limit = datapath_.receiver_limit();
  const size_t crowded = limit - limit / kInboundReserve;
  if (inbound_.size() < crowded) return;
  size_t count = 0;
  std::optional<std::pair<std::pair<bool, TimePoint>, uint32_t>> least_useful;
  for (const auto& [id, connection] : connections_) {
    if (connection.is_outbound || connection.channel == nullptr) continue;
    ++count;
    const bool is_established = connection.state == State::kEstablished;
    if (is_established && now < connection.active_at + 2 * kActivityCheck) continue;
    const std::pair candidate{std::pair{is_established, connection.active_at}, id};
    least_useful = std::min(least_useful.value_or(candidate), candidate);
  }
  if (count >= crowded && least_useful) disconnect(least_useful->second, now);
}

void ConnectionTable::handle_reply(uint32_t id, const CmMessage& reply, TimePoint now) {
  Connection& connection = connections_.at(id);
  if (!connection.is_outbound || connection.state == State::kClosing) return;
  const CmPeer peer = connection.cm_peer;
  if (connection.state != State::kConnecting) {
    return owner_.send_cm({peer, make_answer(CmKind::kReadyToUse, reply)});
  }
  connection.mtu = mtu_offered_by(reply);
  if (connection.mtu == 0) {
    reject(reply, RejectReason::kConsumer, peer);
    return fail(id, fmt::format("the peer receives only {} bytes", reply.receive_size), now);
  }
  connection.remote_id = reply.local_id;
  connection.remote_qpn = reply.qpn;
  connection.received = reply;
  start_queue_pair(connection, active_settings(port_, connection.path, connection.sent, reply));
  follow_adapter(id, now);
}

void ConnectionTable::receive(const KernelCm::Answer& answer, TimePoint now) {
  const auto found = connections_.find(answer.message.remote_id);
  if (found == connections_.end() || found->second.state == State::kFailed) return;
  Connection& connection = found->second;
  if (answer.message.kind == CmKind::kReply) {
    connection.sent.starting_psn = answer.receive_psn;
    connection.sent.mtu = answer.mtu;
    connection.path = answer.path;
  }
  receive({connection.cm_peer, answer.message}, now);
}

void ConnectionTable::poll(TimePoint now) {
  while (const auto id = datapath_.take_connection_news()) {
    if (connections_.contains(*id)) step(*id, now);
  }
  while (const auto id = agenda_.take_due(now)) step(*id, now);
}

void ConnectionTable::step(uint32_t id, TimePoint now) {
  Connection& connection = connections_.at(id);
  if (connection.channel != nullptr && connection.awaits != Awaits::kPeer) {
    return follow_adapter(id, now);
  }
  if (connection.channel != nullptr && connection.channel->failure() != nullptr) {
    return fail(id, connection.channel->failure(), now);
  }
  if (connection.state == State::kFailed) {
    // The record outlasts its pause, so that the next failure waits longer.
    if (now >= connection.deadline + kLongestRetry) return erase(id, now);
    return agenda_.schedule(connection.id, connection.deadline + kLongestRetry);
  }
  if (is_suspended_) return;
  if (has_stalled_while_suspect(connection, now)) {
    counters_.add(Count::kConnectionsFailed);
    log::info("lost the connection with {}: the peer has started afresh",
              to_string(connection.peer));
    return disconnect(id, now);
  }
  if (now < connection.deadline) return agenda_.schedule(connection.id, connection.deadline);
  if (connection.state == State::kEstablished) return check_activity(id, now);

  // Data proves that the REP arrived, even if every RTU was lost.
  if (connection.state == State::kAccepting && connection.channel != nullptr &&
      connection.channel->received() > 0) {
    return establish(connection, now);
  }
  if (connection.resends_left == 0) return fail(id, "the peer does not answer", now);
  send_and_await(connection, connection.sent, connection.resends_left - 1, connection.resend_pause,
                 now);
}

bool ConnectionTable::has_stalled_while_suspect(Connection& connection, TimePoint now) {
  if (!connection.suspected_at_packet || connection.state != State::kEstablished) return false;
  const SendQueue& queue = *connection.channel->queue();
  if (queue.has_finished_before(*connection.suspected_at_packet + 1)) {
    connection.suspected_at_packet.reset();
  }
  if (!connection.suspected_at_packet || queue.is_idle()) {
    connection.stalled_looks = 0;
    return false;
  }
  if (now >= connection.next_look_at) {
    connection.next_look_at = now + kStallLook;
    connection.stalled_looks =
        queue.has_made_no_progress_for(kStallLook, now) ? connection.stalled_looks + 1 : 0;
  }
  agenda_.schedule(connection.id, connection.next_look_at);
  return connection.stalled_looks == kStalledLooks;
}

void ConnectionTable::check_activity(uint32_t id, TimePoint now) {
  Connection& connection = connections_.at(id);
  const uint64_t packets = connection.channel->sent() + connection.channel->received();
  if (std::exchange(connection.packets_seen, packets) != packets) connection.active_at = now;
  if (now >=
      connection.active_at + (connection.is_outbound ? kOutboundIdleLife : kInboundIdleLife)) {
    counters_.add(Count::kConnectionsExpired);
    return disconnect(id, now);
  }
  connection.deadline = next_activity_check(now);
  agenda_.schedule(connection.id, connection.deadline);
}

void ConnectionTable::establish(Connection& connection, TimePoint now) {
  connection.state = State::kEstablished;
  connection.established_at = connection.active_at = now;
  connection.deadline = next_activity_check(now);
  agenda_.schedule(connection.id, connection.deadline);
  if (connection.is_outbound) established_.push_back(connection.id);
  if (established_.size() > kMaxConnections) established_.pop_front();
  counters_.add(connection.is_outbound ? Count::kConnectionsOpened : Count::kConnectionsAccepted);
  log::debug("connected {} {}", connection.is_outbound ? "to" : "from", to_string(connection.peer));
}

void ConnectionTable::fail(uint32_t id, std::string problem, TimePoint now) {
  Connection& connection = connections_.at(id);
  if (connection.state == State::kClosing) return erase(id, now);
  counters_.add(Count::kConnectionsFailed);

  const bool was_established = connection.state == State::kEstablished;
  if (was_established)
    log::info("lost the connection with {}: {}", to_string(connection.peer), problem);
  if (!connection.is_outbound ||
      (was_established && now >= connection.established_at + kProvenAfter)) {
    return disconnect(id, now);
  }
  if (++connection.failures == 1) {
    log::info("using datagrams to {}: {}", to_string(connection.peer), problem);
  }
  release_channel(connection, now);
  if (connection.cm_peer.transport == CmTransport::kKernel) owner_.forget_kernel_exchange(id);
  connection.state = State::kFailed;
  connection.problem = std::move(problem);
  connection.deadline = now + backoff(connection.failures, kFirstRetry, kLongestRetry);
  agenda_.schedule(connection.id, connection.deadline);
}

void ConnectionTable::disconnect(uint32_t id, TimePoint now) {
  Connection& connection = connections_.at(id);
  if (connection.state == State::kClosing) return;
  if (connection.state == State::kConnecting || connection.state == State::kFailed) {
    return erase(id, now);
  }
  const CmMessage request{.kind = CmKind::kDisconnectRequest,
                          .transaction = random_.next(),
                          .local_id = id,
                          .remote_id = connection.remote_id,
                          .receive_size = connection.sent.receive_size,
                          .qpn = connection.remote_qpn};
  if (connection.state == State::kAccepting) {
    owner_.send_cm({connection.cm_peer, request});
    return erase(id, now);
  }
  if (connection.is_outbound) {
    outbound_.erase(key_of(connection));
  }
  release_channel(connection, now);
  connection.state = State::kClosing;
  send_and_await(connection, request, 1, kDisconnectWait, now);
}

void ConnectionTable::erase(uint32_t id, TimePoint now) {
  Connection& connection = connections_.at(id);
  if (connection.is_outbound && connection.state != State::kClosing) {
    outbound_.erase(key_of(connection));
  }
  if (!connection.is_outbound) inbound_.erase({connection.peer.gid, connection.remote_qpn});
  release_channel(connection, now);
  if (connection.cm_peer.transport == CmTransport::kKernel) owner_.forget_kernel_exchange(id);
  agenda_.forget(id);
  connections_.erase(id);
}

void ConnectionTable::release_channel(Connection& connection, TimePoint now) {
  if (RcChannel* channel = std::exchange(connection.channel, nullptr)) {
    datapath_.close_connection(*channel, now);
  }
}

uint32_t ConnectionTable::free_id() {
  for (;;) {
    const auto id = static_cast<uint32_t>(random_.next());
    const bool is_ours = id % queue_.count == queue_.index;
    if (id != 0 && is_ours && !connections_.contains(id)) return id;
  }
}

RcChannel* ConnectionTable::open_channel(uint32_t id, Datapath::Role role, Qpn endpoint,
                                         const PeerId& peer) {
  if (connections_.size() >= kMaxEntries) return nullptr;
  return datapath_.open_connection(id, role, endpoint, peer);
}

LocalEnd ConnectionTable::local_end(uint32_t id, const RcChannel& channel) {
  return {id, channel.qpn(), static_cast<uint32_t>(random_.next()) & kPsnMask, datapath_.has_srq(),
          queue_.count > 1};
}

void ConnectionTable::send_and_await(Connection& connection, const CmMessage& message,
                                     unsigned resends, Duration pause, TimePoint now) {
  connection.sent = message;
  connection.resends_left = resends;
  connection.resend_pause = pause;
  connection.deadline = now + pause;
  agenda_.schedule(connection.id, connection.deadline);
  owner_.send_cm({connection.cm_peer, message});
}

void ConnectionTable::reject(const CmMessage& message, RejectReason reason, const CmPeer& to) {
  CmMessage answer = make_answer(CmKind::kReject, message);
  answer.reason = reason;
  owner_.send_cm({to, answer});
}

// A copy, since transitions erase entries.
std::vector<uint32_t> ConnectionTable::ids() const {
  std::vector<uint32_t> all;
  all.reserve(connections_.size());
  for (const auto& [id, connection] : connections_) all.push_back(id);
  return all;
}

}  // namespace ipoib
