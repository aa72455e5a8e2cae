#include "datapath/datapath.h"

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib {
namespace {

// The tags below the last are for datagrams, and those above it for single connections.
constexpr uint32_t kDatagramTag = 1;
constexpr uint32_t kFirstGuestTag = kDatagramTag + 1;
constexpr uint32_t kConnectedTag = kFirstGuestTag + GuestChannels::kTags;
constexpr Duration kRefillRetry = 10ms;

bool is_for_datagram(const ibv_wc& completion) {
  return ReceiveQueue::tag_in(completion.wr_id) < kConnectedTag;
}

std::optional<ReceiveQueue> make_connected_receives(Adapter& adapter, uint32_t depth,
                                                    Counters& counters) {
  if (depth == 0 || !adapter.limits().has_srq) return std::nullopt;
  return std::make_optional<ReceiveQueue>(adapter, depth, kConnectedBufferSize, kConnectedTag,
                                          counters);
}

}  // namespace

Datapath::Datapath(Adapter& adapter, const DatapathConfig& config, Counters& counters)
    : adapter_(adapter),
      config_(config),
      counters_(counters),
      offloads_checksums_(adapter.limits().checksums_datagrams),
      sizes_(config, adapter.limits(), adapter.name()),
      receive_budget_(kReceiveBudget * kLargestIbMtu / adapter.limits().largest_datagram),
      pool_region_(adapter.register_memory(pool_.memory())),
      reaper_(adapter, sizes_.send_cq_depth, sizes_.shared_cq_entries, pool_region_->lkey(),
              counters),
      receive_cq_(adapter.create_completion_queue(sizes_.receive_cq_depth)),
      datagram_receives_(adapter, config.datagram_receive_depth, sizes_.datagram_buffer_size,
                         kDatagramTag, counters),
      connected_receives_(
          make_connected_receives(adapter, config.connected_receive_depth, counters)),
      host_channel_(services(),
                    queue_pair_config(IBV_QPT_UD, config.send_depth, config.datagram_receive_depth,
                                      datagram_receives_.srq()),
                    datagram_receives_),
      guests_(
          services(),
          {.queue_pair = queue_pair_config(IBV_QPT_UD, guest_depth(config.send_depth), 0, nullptr),
           .host_receives = config.guest_receive_depth == 0 ? &datagram_receives_ : nullptr,
           .receive_depth = config.receive_depth_for_guests(),
           .buffer_size = sizes_.datagram_buffer_size,
           .first_tag = kFirstGuestTag}),
      last_tag_(kConnectedTag) {
  to_refill_.reserve(kReceiveBudget);
}

Datapath::~Datapath() {
  datagram_channel().detach_all();
  adapter_.worker().finish();
}

QueuePairConfig Datapath::queue_pair_config(ibv_qp_type type, uint32_t send_depth,
                                            uint32_t receive_depth, ReceiveRing* srq) {
  return {.type = type,
          .send_cq = &reaper_.completion_queue(),
          .receive_cq = receive_cq_.get(),
          .send_depth = send_depth,
          .receive_depth = srq == nullptr ? receive_depth : 0,
          .srq = srq};
}

void Datapath::configure_datagrams(const DatagramSettings& settings, TimePoint now) {
  host_channel_.configure(settings, now);
  guests_.configure(settings, now);
  awaits_empty_cq_ = true;
}

RcChannel* Datapath::find_connection(Qpn qpn) {
  const auto found = by_qpn_.find(qpn);
  return found != by_qpn_.end() ? found->second : nullptr;
}

RcChannel* Datapath::open_connection(uint32_t id, Role role, Qpn endpoint, const PeerId& peer) {
  const bool sends = role == Role::kSender;
  const bool has_room = sends ? sender_count_ < sizes_.sender_limit
                              : connections_.size() - sender_count_ < sizes_.receiver_limit;
  if (!has_room) return nullptr;

  do {
    ++last_tag_;
  } while (last_tag_ <= kConnectedTag || connections_.contains(last_tag_));
  const QueuePairConfig config = queue_pair_config(
      IBV_QPT_RC, sends ? config_.send_depth : 0,
      std::min(config_.connected_receive_depth, sends ? kSenderDepth : kReceiverDepth),
      connected_receives_ ? connected_receives_->srq() : nullptr);
  RcChannel& channel =
      connections_.try_emplace(last_tag_, services(), config, last_tag_, id, endpoint, peer)
          .first->second;
  if (sends) ++sender_count_;
  channel.create([this, &channel] {
    if (channel.has_queue_pair()) by_qpn_[channel.qpn()] = &channel;
    connection_news_.insert(channel.id());
  });
  return &channel;
}

void Datapath::start_connection(RcChannel& channel, const ConnectedSettings& settings) {
  channel.connect(settings, [this, id = channel.id()] { connection_news_.insert(id); });
}

void Datapath::close_connection(RcChannel& channel, TimePoint now) {
  channel.close(now);
  timer_.schedule(now);
}

void Datapath::abandon_stalled_connections(Duration patience, TimePoint now) {
  for (auto& [qpn, channel] : by_qpn_) {
    if (!channel->is_closing() && channel->queue() != nullptr &&
        channel->queue()->has_made_no_progress_for(patience, now)) {
      fail_queue_pair(qpn, "it stalled while buffers were short");
    }
  }
}

void Datapath::fail_queue_pair(Qpn qpn, const char* cause) {
  if (UdChannel* channel = find_datagram_channel_at(qpn)) channel->queue().fault(cause);
  if (RcChannel* channel = find_connection(qpn)) channel->fail(cause);
  timer_.schedule(kAtOnce);
}

void Datapath::retire(std::unique_ptr<AddressHandle> handle, const SendQueue& user) {
  retired_handles_.push_back({std::move(handle), &user, user.pushed()});
}

void Datapath::send(SendQueue& queue, Packet packet, TimePoint now) {
  reaper_.send(queue, std::move(packet), now);
  timer_.schedule(now + kWatchdogTick);
}

Datapath::Batch Datapath::receive(TimePoint now, size_t most) {
  std::array<ibv_wc, kReceiveBudget> room;
  const std::span completions = std::span(room).first(std::min(most, receive_budget_));
  const auto count = static_cast<size_t>(std::max(receive_cq_->poll(completions), 0));
  receive_cq_is_empty_ = count < completions.size();
  if (receive_cq_is_empty_ && std::exchange(awaits_empty_cq_, false)) {
    host_channel_.note_receive_cq_is_empty();
    for (UdChannel& channel : guests_.all()) channel.note_receive_cq_is_empty();
  }
  if (count == 0) return {};

  size_t succeeded = 0;
  for (ibv_wc& completion : completions.first(count)) {
    const MutableBytes buffer = take_buffer(completion);
    if (buffer.empty()) continue;
    // Field by field, since a copy of a struct that was just written stalls the processor.
    RxCompletion& received = received_[succeeded++];
    received.completion = &completion;
    received.buffer = buffer;
    received.is_datagram = is_for_datagram(completion);
    received.is_wanted = true;
  }
  const std::span batch = std::span(received_).first(succeeded);
  adapter_.normalize_rx(batch);

  size_t arrived = 0;
  for (const RxCompletion& received : batch) {
    if (!received.is_wanted) {
      counters_.add(Count::kRxFiltered);
    } else if (describe(arrivals_[arrived], *received.completion, received.buffer,
                        received.is_datagram)) {
      ++arrived;
    }
  }
  note_if_behind(batch, now);
  return {std::span(arrivals_).first(arrived), count, count < completions.size()};
}

// We are behind when one batch has half of a ring, or is nearly all from connections.
void Datapath::note_if_behind(std::span<const RxCompletion> batch, TimePoint now) {
  const size_t depth = connected_receives_ ? connected_receives_->depth() : kReceiverDepth;
  const size_t many = std::min(depth / 2, receive_budget_ * 3 / 4);
  if (batch.size() < many ||
      std::cmp_less(std::ranges::count(batch, false, &RxCompletion::is_datagram), many)) {
    return;
  }
  for (const RxCompletion& received : batch) {
    if (RcChannel* channel = find_connection(Qpn{received.completion->qp_num}))
      channel->note_behind(now);
  }
}

ReceiveQueue* Datapath::find_receives(uint32_t tag) {
  if (tag == kDatagramTag) return &datagram_receives_;
  if (tag < kConnectedTag) return guests_.use_receives(tag);
  if (connected_receives_) return &*connected_receives_;
  const auto found = connections_.find(tag);
  if (found == connections_.end()) return nullptr;
  to_refill_.push_back(tag);
  return found->second.own_receives();
}

// Empty unless the receive succeeded.
MutableBytes Datapath::take_buffer(const ibv_wc& completion) {
  ReceiveQueue* receives = find_receives(ReceiveQueue::tag_in(completion.wr_id));
  const auto buffer = receives != nullptr ? receives->take(completion.wr_id) : std::nullopt;
  if (!buffer) {
    counters_.add(Count::kStaleCompletions);
    return {};
  }
  if (completion.status == IBV_WC_SUCCESS) return *buffer;

  // A failed queue pair flushes its own ring, empty buffers and all, and whatever is posted again.
  const bool is_own_ring = receives->srq() == nullptr;
  if (is_own_ring) receives->pause();
  if (!is_own_ring || completion.status != IBV_WC_WR_FLUSH_ERR) {
    counters_.add(Drop::kRxCompletionError);
  }
  fail_queue_pair(Qpn{completion.qp_num}, ibv_wc_status_str(completion.status));
  return {};
}

bool Datapath::describe(RxPacket& arrival, const ibv_wc& completion, MutableBytes buffer,
                        bool is_datagram) {
  const size_t packet_at = is_datagram ? kGrhSize : 0;
  if (completion.byte_len < packet_at + kIpoibHeaderSize || completion.byte_len > buffer.size()) {
    counters_.add(Count::kRxPackets);
    counters_.add(Drop::kRxMalformed);
    return false;
  }
  arrival.packet = buffer.first(completion.byte_len).subspan(packet_at);
  arrival.grh.reset();
  arrival.is_verified =
      is_datagram && offloads_checksums_ && (completion.wc_flags & IBV_WC_IP_CSUM_OK) != 0;
  if (is_datagram) {
    const UdChannel* channel = find_datagram_channel_at(Qpn{completion.qp_num});
    // A queue pair that has been replaced is no endpoint's.
    arrival.endpoint = channel != nullptr ? channel->endpoint() : kMulticastQpn;
    arrival.connected_peer = nullptr;
    arrival.source_lid = Lid{completion.slid};
    arrival.source_qpn = Qpn{completion.src_qp};
    arrival.service_level = completion.sl;
    arrival.path_bits = completion.dlid_path_bits;
    if ((completion.wc_flags & IBV_WC_GRH) != 0) arrival.grh = Grh::parse(buffer);
    return true;
  }
  RcChannel* connection = find_connection(Qpn{completion.qp_num});
  if (connection == nullptr) {
    counters_.add(Count::kRxPackets);
    counters_.add(Drop::kRxUnknownQueuePair);
    return false;
  }
  connection->note_received();
  arrival.endpoint = connection->endpoint();
  arrival.connected_peer = &connection->peer();
  return true;
}

void Datapath::recycle(TimePoint now) {
  bool datagrams_posted = datagram_receives_.refill();
  datagrams_posted &= guests_.refill();
  const bool connected_posted = !connected_receives_ || connected_receives_->refill();
  if (!datagrams_posted || !connected_posted) timer_.schedule(now + kRefillRetry);
  for (const uint32_t tag : to_refill_) {
    const RcChannel& channel = connections_.at(tag);
    if (channel.own_receives() != nullptr && !channel.own_receives()->refill()) {
      fail_queue_pair(channel.qpn(), "the queue pair would take no receives");
    }
  }
  to_refill_.clear();
}

void Datapath::arm(bool for_receives) {
  reaper_.completion_queue().arm();
  if (for_receives) receive_cq_->arm();
}

void Datapath::handle(const AdapterEvent& event) {
  switch (event.type) {
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      if (RcChannel* channel = find_connection(event.qpn)) {
        channel->note_last_wqe();
        receive_cq_is_empty_ = false;
        fail_queue_pair(event.qpn, "the queue pair entered the error state");
      }
      break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR: fail_queue_pair(event.qpn, ibv_event_type_str(event.type)); break;
    default: break;
  }
}

void Datapath::maintain(TimePoint now) {
  while (!retired_handles_.empty() &&
         retired_handles_.front().user->has_finished_before(retired_handles_.front().pushed)) {
    retired_handles_.pop_front();
  }
  const bool has_fault = reaper_.take_fault();
  if (!timer_.fire(now) && !has_fault) return;

  timer_.schedule(host_channel_.maintain(now));
  guests_.maintain(now);
  awaits_empty_cq_ = true;
  for (auto entry = connections_.begin(); entry != connections_.end();) {
    RcChannel& channel = entry->second;
    if (channel.is_drained(now) && receive_cq_is_empty_ && channel.has_queue_pair()) {
      by_qpn_.erase(channel.qpn());
      channel.destroy_queue_pair();
    }
    if (channel.is_closing() && !channel.has_queue_pair() && !channel.is_busy()) {
      if (channel.is_sender()) --sender_count_;
      entry = connections_.erase(entry);
      continue;
    }
    timer_.schedule(channel.is_drained(now) ? now : channel.maintain(now));
    if (channel.failure() != nullptr && !channel.is_closing())
      connection_news_.insert(channel.id());
    ++entry;
  }
}

void Datapath::close(TimePoint now) {
  host_channel_.close(now);
  guests_.close(now);
  timer_.schedule(now);
}

bool Datapath::is_sending() const {
  return !host_channel_.queue().is_idle() ||
         std::ranges::any_of(guests_.all(),
                             [](const UdChannel& channel) { return !channel.queue().is_idle(); }) ||
         std::ranges::any_of(connections_, [](const auto& entry) {
           return entry.second.queue() != nullptr && !entry.second.queue()->is_idle();
         });
}

size_t Datapath::backlog() const {
  size_t packets = host_channel_.queue().backlog();
  for (const UdChannel& channel : guests_.all()) packets += channel.queue().backlog();
  for (const auto& [qpn, channel] : by_qpn_) {
    if (channel->queue() != nullptr) packets += channel->queue()->backlog();
  }
  return packets;
}

}  // namespace ipoib
