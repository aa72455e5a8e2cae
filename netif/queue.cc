#include "netif/queue.h"

#include <fmt/format.h>

#include "datapath/base/error.h"
#include "datapath/base/overloaded.h"

namespace ipoib {
namespace {

constexpr size_t kEventsPerTurn = 32;
constexpr size_t kMaxCmBacklog = 1024;

}  // namespace

Queue::Queue(Adapter& adapter, HostQueue& host, std::deque<QueueRings>& rings, unsigned index,
             const DatapathConfig& config, uint64_t seed)
    : adapter_(adapter),
      rings_(rings[index]),
      datapath_(adapter, config, counters_),
      context_{index, rings, rings_, host, datapath_, counters_, view_},
      connections_(*this, datapath_, counters_, {index, static_cast<unsigned>(rings.size())}, seed),
      hops_(context_, adapter),
      scheduler_(context_, hops_, connections_),
      receiver_(context_) {}

// The jobs that are left may call back.
Queue::~Queue() { adapter_.worker().finish(); }

bool Queue::poll(TimePoint now) {
  now_ = now;
  adapter_.advance(now);
  bool worked = datapath_.reap(now) > 0;
  datapath_.maintain(now);
  worked |= handle_adapter_events(now);
  worked |= handle_messages(now);
  connections_.poll(now);
  worked |= receiver_.poll(now);
  if (!fence_replies_.empty() && receiver_.is_drained()) {
    for (const CmPacket& reply : std::exchange(fence_replies_, {})) rings_.requests.send(reply);
  }
  worked |= scheduler_.poll(now);
  report_progress();
  rings_.requests.flush();
  return worked;
}

TimePoint Queue::prepare_to_sleep(TimePoint now) {
  // A completion event disarms its CQ, so old events are consumed before arming.
  adapter_.take_completion_events();
  datapath_.arm(!receiver_.awaits_other_queues());
  // Completions from before the arming may raise no event, so poll once more.
  if (poll(now)) return kAtOnce;

  const TimePoint deadline =
      std::min({adapter_.prepare_to_sleep(), datapath_.next_deadline(),
                connections_.next_deadline(), scheduler_.next_deadline(now)});
  if (deadline > now) counters_.add(Count::kSleeps);
  return deadline;
}

bool Queue::handle_adapter_events(TimePoint now) {
  size_t count = 0;
  for (; count < kEventsPerTurn; ++count) {
    const auto event = adapter_.next_event();
    if (!event) break;
    if (event->type == IBV_EVENT_CQ_ERR || event->type == IBV_EVENT_SRQ_ERR) {
      throw Error(fmt::format("{} has failed ({}); start the interface again", adapter_.name(),
                              ibv_event_type_str(event->type)));
    }
    // The Interface may hear of a change to the P_Key table before this adapter context does.
    is_port_event(event->type) ? follow_pkey(now) : datapath_.handle(*event);
  }
  return count > 0;
}

bool Queue::handle_messages(TimePoint now) {
  const Overloaded handle{
      [&](const HopAnswer& answer) { scheduler_.release(hops_.apply(answer, now), now); },
      [&](const HopInvalid& invalid) { hops_.apply(invalid); },
      [&](const SenderUpdate& update) { view_.apply(update); },
      [&](const GuestRefused& guest) { scheduler_.refuse_guest(guest.mac, guest.reason); },
      [&](const CmPacket& packet) { connections_.receive(packet, now); },
      [&](const KernelCm::Answer& answer) { connections_.receive(answer, now); },
      [&](const CloseConnections& with) { connections_.close_with(with.peer, now); },
      [&](const CloseConnectionsAt& at) { connections_.close_at(at.endpoint, now); },
      [&](const MakeGuestQueuePair& guest) { datapath_.guests().order(guest.endpoint, now); },
      [&](const SuspectConnections& to) { connections_.suspect_port(to.port, now); },
      [&](const auto& other) { apply(other, now); }};
  return rings_.to_queue.receive(
      [&]<typename Message>(const Message& message, [[maybe_unused]] MutableBytes frame) {
        if constexpr (std::is_same_v<Message, FrameForHost>) {
          receiver_.deliver(message, frame);
        } else {
          handle(message);
        }
        return true;
      });
}

void Queue::apply(const LinkSnapshot& snapshot, TimePoint now) {
  if (snapshot.phase >= Phase::kDraining && view_.link().phase < Phase::kDraining)
    datapath_.close(now);
  view_.apply(snapshot);
}

void Queue::apply(const PortOpened& opened, TimePoint now) {
  port_ = opened;
  follow_pkey(now);
}

void Queue::apply(const PortClosed& closed, TimePoint now) {
  port_.reset();
  qkey_.reset();
  closed.is_enabled ? connections_.suspend(now) : connections_.close_all(now);
}

void Queue::apply(const QkeyUpdate& update, TimePoint now) {
  qkey_ = update.qkey;
  follow_pkey(now);
}

void Queue::follow_pkey(TimePoint now) {
  const auto pkey = port_ ? adapter_.find_pkey(port_->port.pkey.pkey) : std::nullopt;
  if (!pkey) return;
  connections_.open({port_->port.info, *pkey}, port_->standard_transport, now);
  if (!qkey_) return;
  datapath_.configure_datagrams({port_->port.info.number, pkey->index, *qkey_}, now);
  // Jobs run in order, so an empty one tells when those before it are done.
  run_job(adapter_, [] { return 0; }, [this](int /*error*/) { hops_.note_keys(); });
}

void Queue::apply(const AttachGroup& request, TimePoint /*now*/) {
  UdChannel& channel = datapath_.datagram_channel();
  channel.attach(request.mgid, request.mlid, [this, &channel, request](int error) {
    rings_.requests.send(AttachmentOutcome{request, error, channel.start_error()});
  });
}

void Queue::apply(const DetachGroup& request, TimePoint /*now*/) {
  datapath_.datagram_channel().detach(request.mgid);
}

void Queue::apply(const EndpointUpdate& update, TimePoint now) {
  const CachedEndpoint* before = view_.find(update.endpoint);
  // Peers take those for another interface's.
  if (before != nullptr && before->qpn != update.qpn) connections_.close_at(update.endpoint, now);
  view_.apply(update);
  if (!update.is_vacated) scheduler_.admit_guest(update.mac, now);
}

void Queue::send_cm(CmPacket packet) {
  if (const CachedEndpoint* own = view_.find(packet.peer.local_endpoint))
    packet.message.ud_qpn = own->qpn;
  // It has to follow this queue's own datagrams.
  if (packet.message.kind == CmKind::kFence) return apply(CmDatagram{packet}, now_);
  if (rings_.requests.backlog() + fence_replies_.size() >= kMaxMessageBacklog)
    return counters_.add(Count::kQueueMessagesLost);
  if (packet.message.kind == CmKind::kFenceReply) return fence_replies_.push_back(packet);
  rings_.requests.send(packet);
}

void Queue::apply(const CmDatagram& datagram, TimePoint now) {
  const CmPeer& to = datagram.peer;
  counters_.add(Count::kTxGenerated);
  UdChannel* channel = datapath_.find_datagram_channel(to.local_endpoint);
  if (channel == nullptr && datagram.message.kind == CmKind::kFence)
    channel = &datapath_.datagram_channel();
  Packet packet = datapath_.pool().take(kIpoibHeaderSize + kMadSize);
  // It passes the byte limit, or a saturated link could never open a connection.
  if (channel == nullptr || !packet || channel->queue().backlog() >= kMaxCmBacklog) {
    return counters_.add(Drop::kTxNoBuffer);
  }
  std::unique_ptr<AddressHandle> handle;
  try {
    handle = adapter_.create_address_handle(to.path);
  } catch (const Error&) {
    return counters_.add(Drop::kTxNoPath);
  }
  if (!handle) return counters_.add(Drop::kTxNoPath);
  write_ipoib_header(packet.bytes(), EtherType::kConnectionManagement);
  store_bytes(packet.bytes(), kIpoibHeaderSize, datagram.message.encode());
  packet.meta().target = {handle->get(), to.remote_endpoint, kControlledQkey};
  datapath_.send(channel->queue(), std::move(packet), now);
  datapath_.retire(std::move(handle), channel->queue());
}

void Queue::report_progress() {
  while (const auto news = datapath_.guests().take_news())
    rings_.requests.send(QueuePairMade{news->endpoint, news->qpn});
  UdChannel& own = datapath_.datagram_channel();
  if (own.take_replaced_qpn() && context_.index == kHomeQueue)
    rings_.requests.send(QueuePairMade{own.endpoint(), own.qpn()});
  const Phase phase = view_.link().phase;
  if (phase != ended_phase_ && has_ended(phase))
    rings_.requests.send(PhaseEnded{ended_phase_ = phase});
}

bool Queue::has_ended(Phase phase) const {
  switch (phase) {
    case Phase::kStopping: return !scheduler_.has_outgoing();
    case Phase::kFlushing:
      return !scheduler_.has_incoming() && scheduler_.backlog() == 0 && !datapath_.is_sending();
    case Phase::kLeaving: return connections_.entries().empty();
    case Phase::kDraining: return datapath_.is_drained();
    case Phase::kRunning:
    case Phase::kFinished: break;
  }
  return false;
}

}  // namespace ipoib
