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
// A connection in doubt is given up after this many looks in a row have found it stalled. Counting
// looks leaves out any time for which we were not running ourselves.
constexpr Duration kStallLook = 50ms;
constexpr unsigned kStalledLooks = 6;
// One place in this many is kept free for connections that are still draining.
constexpr size_t kInboundReserve = 16;

Duration wait_asked_by(const CmMessage& message) {
  return std::clamp(decode_timeout(message.timeout), kShortestWait, kLongestWait);
}

}  // namespace

void ConnectionTable::listen() {
  if (!port_.datapath.supports_connections()) return;
  hears_qp1_ = port_.management.claim_connection_management();
  if (!hears_qp1_) kernel_cm_ = port_.management.kernel_cm();
}

void ConnectionTable::listen_through_first_queue(bool hears_qp1) {
  hears_qp1_ = hears_qp1;
  if (!hears_qp1_ && port_.datapath.supports_connections())
    kernel_cm_ = port_.management.kernel_cm();
}

CmTransport ConnectionTable::standard_transport() const {
  if (hears_qp1_) return CmTransport::kQp1;
  return kernel_cm_ != nullptr ? CmTransport::kKernel : CmTransport::kDatagram;
}

std::string ConnectionTable::explain_reach() const {
  if (!port_.datapath.supports_connections()) return "no connections, since they are turned off";
  if (hears_qp1_) return "RC both ways with every peer, since we listen on QP1";
  return fmt::format("RC both ways with ipoibd; {}. {}",
                     kernel_cm_ != nullptr ? "RC out and UD in with others" : "UD with others",
                     port_.management.why_claim_failed());
}

const Connection* ConnectionTable::connect(Qpn endpoint, const LinkAddress& peer, const Path& path,
                                           TimePoint now) {
  const OutboundKey key{peer.id.gid, peer.id.qpn, endpoint};
  unsigned failures = 0;
  if (const auto known = outbound_.find(key); known != outbound_.end()) {
    const Connection& existing = connections_.at(known->second);
    // The caller is about to send on it.
    if (existing.doubted_at_packet) timer_.schedule(now + kStallLook);
    const bool has_moved = existing.cm_peer.path.lid != path.vector.lid;
    if (!has_moved && (existing.state != State::kFailed || now < existing.deadline))
      return &existing;
    if (!has_moved) failures = existing.failures;
    erase(known->second, now);
  }
  RcChannel* channel = open_channel(Datapath::Role::kSender, endpoint, peer.id);
  if (channel == nullptr) return nullptr;

  const CmTransport transport = peer.accepts_rc ? standard_transport() : CmTransport::kDatagram;
  const uint32_t id = outbound_[key] = free_id();
  const Connection& connection = connections_[id] = {
      .is_outbound = true,
      .peer = peer.id,
      .cm_peer = {transport, path.vector, peer.id.qpn, endpoint},
      .channel = channel,
      .sent = make_request(port_, local_end(id, *channel), peer.id.qpn, path, transport),
      .failures = failures};
  follow_adapter(id, now);
  return &connection;
}

void ConnectionTable::open(TimePoint now) {
  is_open_ = true;
  if (!std::exchange(is_suspended_, false)) return;
  for (auto& [id, connection] : connections_) {
    send_and_await(connection, connection.sent, 1, kDisconnectWait, now);
  }
}

void ConnectionTable::close_all(TimePoint now) {
  is_open_ = is_suspended_ = false;
  timer_.schedule(now);
  for (const uint32_t id : ids()) disconnect(id, now);
}

void ConnectionTable::suspend(TimePoint now) {
  close_all(now);
  is_suspended_ = true;
}

void ConnectionTable::doubt_port(const Gid& gid, TimePoint now) {
  for (auto entry = outbound_.lower_bound({gid, {}, {}});
       entry != outbound_.end() && std::get<Gid>(entry->first) == gid;) {
    const uint32_t id = entry++->second;
    Connection& connection = connections_.at(id);
    if (connection.state == State::kFailed) {
      erase(id, now);
    } else if (connection.state == State::kConnecting) {
      connection.resends_left = std::max(connection.resends_left, 1U);
    } else {
      connection.doubted_at_packet = connection.channel->sent();
      ++port_.revision;
      if (!connection.channel->queue()->is_idle()) timer_.schedule(now);
    }
  }
}

void ConnectionTable::close_with(const PeerId& peer, TimePoint now) {
  for (const uint32_t id : ids()) {
    if (connections_.at(id).peer == peer) disconnect(id, now);
  }
}

void ConnectionTable::receive(Bytes mad, const CmPeer& from, TimePoint now) {
  const auto message = CmMessage::parse(mad);
  if (!message) return port_.counters.add(Drop::kMadMalformed);
  const unsigned queue = queue_for(*message);
  queue == 0 ? take(*message, from, now) : port_.queue.pass(queue, from, *message);
}

// A request goes by the peer's ID. So a repeat goes to the same queue, and so do the connections of
// a peer's queues, if it has as many, each to one of ours.
unsigned ConnectionTable::queue_for(const CmMessage& message) const {
  if (message.kind != CmKind::kRequest) return message.remote_id % port_.queue.count;
  const bool is_for_host = endpoint_asked_for(message) == port_.queue.host_endpoint;
  return is_for_host ? message.local_id % port_.queue.count : 0;
}

void ConnectionTable::take(const CmMessage& message, const CmPeer& from, TimePoint now) {
  if (message.kind == CmKind::kRequest) return take_request(message, from, now);

  const uint32_t id = message.remote_id;
  const auto found = connections_.find(id);
  if (found == connections_.end() || found->second.state == State::kFailed ||
      !found->second.cm_peer.is_same_as(from) ||
      (found->second.state != State::kConnecting && found->second.remote_id != message.local_id)) {
    return take_unmatched(message, from, now);
  }
  Connection& connection = found->second;
  const bool is_forming =
      connection.state == State::kConnecting || connection.state == State::kAccepting;
  const bool is_last_word =
      message.kind == CmKind::kReject || message.kind == CmKind::kDisconnectRequest;
  if (connection.awaits != Awaits::kPeer && !is_last_word) return;
  switch (message.kind) {
    case CmKind::kReply: return take_reply(id, message, now);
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
    case CmKind::kDisconnectRequest: take_unmatched(message, from, now); return erase(id, now);
    case CmKind::kDisconnectReply:
      if (connection.state == State::kClosing) erase(id, now);
      return;
    case CmKind::kRequest: return;
  }
}

void ConnectionTable::take_unmatched(const CmMessage& message, const CmPeer& from, TimePoint now) {
  if (message.kind == CmKind::kDisconnectRequest) {
    // Always answered, in case our first answer was lost.
    return send_cm_message(
        port_, from, make_answer(CmKind::kDisconnectReply, message, from.local_endpoint), now);
  }
  if (message.kind == CmKind::kDisconnectReply) return;  // Both ends hung up at once.
  port_.counters.add(Drop::kMadUnexpected);
  if (message.kind == CmKind::kReply) {
    reject(message, RejectReason::kInvalidCommunicationId, from, now);
  }
}

void ConnectionTable::take_request(const CmMessage& request, const CmPeer& from, TimePoint now) {
  const auto refuse = [&](RejectReason reason) {
    port_.counters.add(Count::kConnectionsRefused);
    reject(request, reason, from, now);
  };
  if (!is_open_) return refuse(RejectReason::kInvalidServiceId);
  if (const auto objection = validate_request(request, port_)) return refuse(*objection);
  if (is_repeated(request, from, now)) return;

  make_room_for_inbound(now);
  const Qpn endpoint = endpoint_asked_for(request);
  const PeerId peer{request.ud_qpn, request.path.local_gid};
  RcChannel* channel = open_channel(Datapath::Role::kReceiver, endpoint, peer);
  if (channel == nullptr) return refuse(RejectReason::kNoQueuePair);

  const uint32_t id = free_id();
  connections_[id] = {.state = State::kAccepting,
                      .peer = peer,
                      .cm_peer = {from.transport, from.path, from.remote_endpoint, endpoint},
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
    start_queue_pair(connection, passive_settings(port_, connection.received, connection.sent));
    if (channel.is_busy()) return;
  }

  const bool has_started = std::exchange(connection.awaits, Awaits::kPeer) == Awaits::kStart;
  const CmPeer peer = connection.cm_peer;
  if (channel.failure() != nullptr) {
    if (is_inbound || has_started) {
      reject(connection.received,
             has_started ? RejectReason::kNoResources : RejectReason::kNoQueuePair, peer, now);
    }
    if (!is_inbound) return fail(id, channel.failure(), now);
    port_.counters.add(Count::kConnectionsRefused);
    return erase(id, now);
  }
  if (!is_inbound && has_started) {
    establish(connection, now);
    return send_cm_message(
        port_, peer, make_answer(CmKind::kReadyToUse, connection.received, peer.local_endpoint),
        now);
  }
  const CmMessage& request = is_inbound ? connection.received : connection.sent;
  send_and_await(connection, connection.sent, request.cm_retries, wait_asked_by(request), now);
}

void ConnectionTable::start_queue_pair(Connection& connection, const ConnectedSettings& settings) {
  connection.awaits = Awaits::kStart;
  port_.datapath.start_connection(*connection.channel, settings);
}

bool ConnectionTable::is_repeated(const CmMessage& request, const CmPeer& from, TimePoint now) {
  const auto found = std::ranges::find_if(connections_, [&](const auto& entry) {
    const Connection& known = entry.second;
    return !known.is_outbound && known.peer.gid == request.path.local_gid &&
           known.remote_qpn == request.qpn;
  });
  if (found == connections_.end()) return false;
  const Connection& known = found->second;
  if (known.remote_id != request.local_id) {
    // The peer has reused its queue pair, so the old connection is dead at that end.
    erase(found->first, now);
    return false;
  }
  if (known.state == State::kAccepting && known.awaits == Awaits::kPeer) {
    send_cm_message(port_, from, known.sent, now);
  }
  return true;
}

// A Linux peer that is refused does not fall back to UD, so an unfinished or idle connection
// makes way instead.
void ConnectionTable::make_room_for_inbound(TimePoint now) {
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
  const size_t limit = port_.datapath.receiver_limit();
  if (count + limit / kInboundReserve >= limit && least_useful) {
    disconnect(least_useful->second, now);
  }
}

void ConnectionTable::take_reply(uint32_t id, const CmMessage& reply, TimePoint now) {
  Connection& connection = connections_.at(id);
  if (!connection.is_outbound || connection.state == State::kClosing) return;
  const CmPeer peer = connection.cm_peer;
  if (connection.state != State::kConnecting) {
    return send_cm_message(port_, peer,
                           make_answer(CmKind::kReadyToUse, reply, peer.local_endpoint), now);
  }
  connection.mtu = mtu_offered_by(reply);
  if (connection.mtu == 0) {
    reject(reply, RejectReason::kConsumer, peer, now);
    return fail(id, fmt::format("the peer receives only {} bytes", reply.receive_size), now);
  }
  connection.remote_id = reply.local_id;
  connection.remote_qpn = reply.qpn;
  connection.received = reply;
  start_queue_pair(connection, active_settings(port_, peer.path, connection.sent, reply));
  follow_adapter(id, now);
}

void ConnectionTable::handle_kernel_answer(const KernelCm::Answer& answer, TimePoint now) {
  const auto found = connections_.find(answer.message.remote_id);
  if (found == connections_.end() || found->second.state == State::kFailed) return;
  Connection& connection = found->second;
  if (answer.message.kind == CmKind::kReply) {
    connection.sent.starting_psn = answer.receive_psn;
    connection.sent.mtu = answer.mtu;
  }
  take(answer.message, CmPeer{connection.cm_peer}, now);
}

void ConnectionTable::poll(TimePoint now) {
  while (const auto answer = kernel_cm_ != nullptr ? kernel_cm_->receive() : std::nullopt) {
    handle_kernel_answer(*answer, now);
  }
  const bool has_news = port_.datapath.take_connection_news();
  if (!timer_.fire(now) && !has_news) return;
  for (const uint32_t id : ids()) step(id, now);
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
    return timer_.schedule(connection.deadline + kLongestRetry);
  }
  if (is_suspended_) return;
  if (has_stalled_in_doubt(connection, now)) {
    port_.counters.add(Count::kConnectionsFailed);
    log::info("lost the connection with {}: the peer has started afresh",
              to_string(connection.peer));
    return disconnect(id, now);
  }
  if (now < connection.deadline) return timer_.schedule(connection.deadline);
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

bool ConnectionTable::has_stalled_in_doubt(Connection& connection, TimePoint now) {
  if (!connection.doubted_at_packet || connection.state != State::kEstablished) return false;
  const SendQueue& queue = *connection.channel->queue();
  if (queue.has_finished_before(*connection.doubted_at_packet + 1)) {
    connection.doubted_at_packet.reset();
  }
  if (!connection.doubted_at_packet || queue.is_idle()) {
    connection.stalled_looks = 0;
    return false;
  }
  if (now >= connection.next_look_at) {
    connection.next_look_at = now + kStallLook;
    connection.stalled_looks =
        queue.has_made_no_progress_for(kStallLook, now) ? connection.stalled_looks + 1 : 0;
  }
  timer_.schedule(connection.next_look_at);
  return connection.stalled_looks == kStalledLooks;
}

void ConnectionTable::check_activity(uint32_t id, TimePoint now) {
  Connection& connection = connections_.at(id);
  const uint64_t packets = connection.channel->sent() + connection.channel->received();
  if (std::exchange(connection.packets_seen, packets) != packets) connection.active_at = now;
  if (now >=
      connection.active_at + (connection.is_outbound ? kOutboundIdleLife : kInboundIdleLife)) {
    port_.counters.add(Count::kConnectionsExpired);
    return disconnect(id, now);
  }
  connection.deadline = now + kActivityCheck;
  timer_.schedule(connection.deadline);
}

void ConnectionTable::establish(Connection& connection, TimePoint now) {
  connection.state = State::kEstablished;
  connection.established_at = connection.active_at = now;
  connection.deadline = now + kActivityCheck;
  timer_.schedule(connection.deadline);
  ++port_.revision;
  port_.counters.add(connection.is_outbound ? Count::kConnectionsOpened
                                            : Count::kConnectionsAccepted);
  log::debug("connected {} {}", connection.is_outbound ? "to" : "from", to_string(connection.peer));
}

void ConnectionTable::fail(uint32_t id, std::string problem, TimePoint now) {
  Connection& connection = connections_.at(id);
  if (connection.state == State::kClosing) return erase(id, now);
  port_.counters.add(Count::kConnectionsFailed);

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
  if (connection.cm_peer.transport == CmTransport::kKernel) kernel_cm_->forget(id);
  connection.state = State::kFailed;
  connection.problem = std::move(problem);
  connection.deadline = now + backoff(connection.failures, kFirstRetry, kLongestRetry);
  timer_.schedule(connection.deadline);
}

void ConnectionTable::disconnect(uint32_t id, TimePoint now) {
  Connection& connection = connections_.at(id);
  if (connection.state == State::kClosing) return;
  if (connection.state == State::kConnecting || connection.state == State::kFailed) {
    return erase(id, now);
  }
  const CmMessage request{.kind = CmKind::kDisconnectRequest,
                          .transaction = port_.random.next(),
                          .local_id = id,
                          .remote_id = connection.remote_id,
                          .ud_qpn = connection.sent.ud_qpn,
                          .receive_size = connection.sent.receive_size,
                          .qpn = connection.remote_qpn};
  if (connection.state == State::kAccepting) {
    send_cm_message(port_, connection.cm_peer, request, now);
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
  release_channel(connection, now);
  if (connection.cm_peer.transport == CmTransport::kKernel) kernel_cm_->forget(id);
  connections_.erase(id);
}

void ConnectionTable::release_channel(Connection& connection, TimePoint now) {
  if (RcChannel* channel = std::exchange(connection.channel, nullptr)) {
    port_.datapath.close_connection(*channel, now);
  }
  ++port_.revision;
}

uint32_t ConnectionTable::free_id() {
  for (;;) {
    const auto id = static_cast<uint32_t>(port_.random.next());
    const bool is_ours = id % port_.queue.count == port_.queue.index;
    if (id != 0 && is_ours && !connections_.contains(id)) return id;
  }
}

RcChannel* ConnectionTable::open_channel(Datapath::Role role, Qpn endpoint, const PeerId& peer) {
  if (connections_.size() >= kMaxEntries) return nullptr;
  return port_.datapath.open_connection(role, endpoint, peer);
}

LocalEnd ConnectionTable::local_end(uint32_t id, const RcChannel& channel) {
  return {id, channel.endpoint(), channel.qpn(),
          static_cast<uint32_t>(port_.random.next()) & kPsnMask};
}

void ConnectionTable::send_and_await(Connection& connection, const CmMessage& message,
                                     unsigned resends, Duration pause, TimePoint now) {
  connection.sent = message;
  connection.resends_left = resends;
  connection.resend_pause = pause;
  connection.deadline = now + pause;
  timer_.schedule(connection.deadline);
  send_cm_message(port_, connection.cm_peer, message, now);
}

void ConnectionTable::reject(const CmMessage& message, RejectReason reason, const CmPeer& to,
                             TimePoint now) {
  CmMessage answer = make_answer(CmKind::kReject, message, to.local_endpoint);
  answer.reason = reason;
  send_cm_message(port_, to, answer, now);
}

// A copy, since transitions erase entries.
std::vector<uint32_t> ConnectionTable::ids() const {
  std::vector<uint32_t> all;
  all.reserve(connections_.size());
  for (const auto& [id, connection] : connections_) all.push_back(id);
  return all;
}

}  // namespace ipoib
