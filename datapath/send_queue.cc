#include "datapath/send_queue.h"

#include <bit>

#include "datapath/base/check.h"

namespace ipoib {
namespace {

constexpr size_t kLongestChain = 64;
// Only a completion shows progress, and an RC peer may take its time over each message.
constexpr uint32_t kRcSignalInterval = 8;
// The byte limit also goes by completions.
constexpr size_t kSignalBytes = 60000;

size_t segment_count(const PacketBuffer& packet) {
  return packet.meta.plan.segment_count(packet.contents.size() - kIpoibHeaderSize);
}

// What a packet leaves of its buffer is a ring of slots for its segments' headers.
class HeaderRoom {
 public:
  explicit HeaderRoom(const PacketBuffer& packet)
      : room_(
            packet.loan != nullptr ? packet.memory.data() : std::to_address(packet.contents.end()),
            std::to_address(packet.memory.end())),
        size_(kIpoibHeaderSize + packet.meta.plan.header_size) {}

  size_t capacity() const { return room_.size() / size_; }
  MutableBytes for_segment(size_t index) const {
    return room_.subspan(index % capacity() * size_, size_);
  }

 private:
  MutableBytes room_;
  size_t size_;
};

}  // namespace

struct SendQueue::Chain {
  ibv_send_wr& append(uint64_t wr_id, const PacketMeta& meta) {
    const DatagramTarget& target = meta.target;
    ibv_send_wr& request = requests[length];
    request.wr_id = wr_id;
    request.next = nullptr;
    request.sg_list = entries[length].data();
    request.num_sge = 0;
    request.opcode = IBV_WR_SEND;
    request.send_flags = meta.plan.leaves_checksum ? IBV_SEND_IP_CSUM : 0;
    request.wr.ud = {target.address_handle, raw(target.qpn), target.qkey};
    if (length > 0) requests[length - 1].next = &request;
    sizes[length++] = 0;
    return request;
  }

  void add_entry(ibv_send_wr& request, Bytes bytes, uint32_t lkey) {
    const auto size = static_cast<uint32_t>(bytes.size());
    request.sg_list[request.num_sge++] = {reinterpret_cast<uintptr_t>(bytes.data()), size, lkey};
    sizes[length - 1] += size;
  }

  void signal_now_and_then(size_t interval) {
    for (size_t index = 0, count = 0, bytes = 0; index < length; ++index) {
      bytes += sizes[index];
      if (++count < interval && bytes < kSignalBytes) continue;
      requests[index].send_flags |= IBV_SEND_SIGNALED;
      count = bytes = 0;
    }
  }

  // Left uninitialised: most chains are short.
  std::array<ibv_send_wr, kLongestChain> requests;
  std::array<std::array<ibv_sge, kSendSges>, kLongestChain> entries;
  std::array<uint32_t, kLongestChain> sizes;
  size_t length = 0;
};

SendQueue::SendQueue(QueuePair& qp, const Config& config, uint32_t& shared_entries,
                     Counters& counters)
    : qp_(&qp),
      config_(config),
      shared_entries_(shared_entries),
      counters_(counters),
      slots_(std::bit_ceil(config.depth)),
      slot_mask_(std::bit_ceil(config.depth) - 1) {}

void SendQueue::push(Packet packet, TimePoint now) {
  if (is_idle()) progress_at_ = now;
  bytes_.add(packet.bytes().size(), now);
  if (packet.is_large()) ++large_packets_;
  backlog_.push(std::move(packet));
  ++pushed_;
}

void SendQueue::pump() {
  while (state_ == State::kRunning && !backlog_.empty()) {
    Chain chain;
    build(chain);
    if (chain.length == 0) {
      IPOIB_CHECK(outstanding() > 0);
      state_ = State::kStopped;
      counters_.add(Count::kTxQueueStops);
      break;
    }
    // One completion stands for all the sends before it.
    chain.signal_now_and_then(config_.transport == IBV_QPT_RC ? kRcSignalInterval : kLongestChain);
    chain.requests[chain.length - 1].send_flags |= IBV_SEND_SIGNALED;

    ibv_send_wr* refused = chain.requests.data();
    const int error = qp_->post_send(chain.requests.data(), &refused);
    counters_.add(Count::kTxDoorbells);
    const size_t accepted =
        error == 0 ? chain.length : static_cast<size_t>(refused - chain.requests.data());
    record_posted(chain, accepted);
    if (accepted > 0)
      last_is_signalled_ = (chain.requests[accepted - 1].send_flags & IBV_SEND_SIGNALED) != 0;
    if (error != 0) drop_front(Drop::kTxPostFailed);
  }
  if (!last_is_signalled_) fault("a failed post left sends that will never complete");
}

// Leaves the queue as it is, since the adapter may accept only part of the chain.
void SendQueue::build(Chain& chain) const {
  const uint32_t depth =
      std::min(config_.depth, config_.own_entries + borrowed_entries_ + shared_entries_);
  // At most half the ring, so that one half is in flight while the other is reaped.
  const size_t limit =
      std::min<size_t>({kLongestChain, depth - outstanding(), (config_.depth + size_t{1}) / 2});
  const auto next_request = [&](const PacketBuffer& packet) -> ibv_send_wr& {
    const uint32_t sequence = posted_ + static_cast<uint32_t>(chain.length);
    return chain.append(uint64_t{config_.id} << 32U | sequence, packet.meta);
  };

  size_t segment = segments_posted_;
  for (const PacketBuffer* packet = backlog_.first_buffer();
       packet != nullptr && chain.length < limit; packet = packet->next, segment = 0) {
    const uint32_t lkey = packet->loan != nullptr ? packet->loan->lkey : config_.lkey;
    if (packet->meta.plan.kind == SegmentPlan::Kind::kWhole) {
      chain.add_entry(next_request(*packet), packet->contents, lkey);
      continue;
    }
    const HeaderRoom headers(*packet);
    for (const size_t segments = segment_count(*packet); segment < segments; ++segment) {
      const size_t own_in_flight = std::min(segment, outstanding() + chain.length);
      if (chain.length == limit || own_in_flight >= headers.capacity()) return;
      const MutableBytes header = headers.for_segment(segment);
      store_bytes(header, 0, packet->contents.first(kIpoibHeaderSize));
      const Bytes slice =
          build_segment(header.subspan(kIpoibHeaderSize),
                        packet->contents.subspan(kIpoibHeaderSize), packet->meta.plan, segment);
      ibv_send_wr& request = next_request(*packet);
      const size_t header_size = kIpoibHeaderSize + packet->meta.plan.header_size_of(segment);
      chain.add_entry(request, header.first(header_size), config_.lkey);
      chain.add_entry(request, slice, lkey);
    }
  }
}

void SendQueue::record_posted(const Chain& chain, size_t count) {
  uint64_t number = pushed_ - backlog_.size();
  size_t segments = segments_posted_;
  for (uint32_t index = 0; index < count; ++index) {
    Slot& posted = slot(posted_ + index);
    posted.number = number;
    posted.size = chain.sizes[index];
    if (++segments < segment_count(*backlog_.first_buffer())) continue;
    segments = 0;
    ++number;
    posted.packet = backlog_.pop();
  }
  posted_ += static_cast<uint32_t>(count);
  segments_posted_ = segments;
  balance_entries();
  counters_.add(Count::kTxPosted, count);
}

void SendQueue::balance_entries() {
  const uint32_t needed = outstanding() - std::min(outstanding(), config_.own_entries);
  shared_entries_ += std::exchange(borrowed_entries_, needed) - needed;
}

void SendQueue::drop_front(Drop reason) {
  counters_.add(reason, segment_count(*backlog_.first_buffer()) - segments_posted_);
  Packet packet = backlog_.pop();
  // The adapter may still be reading its earlier segments.
  if (std::exchange(segments_posted_, 0) > 0 && outstanding() > 0) {
    slot(posted_ - 1).packet = std::move(packet);
  } else {
    release(std::move(packet));
  }
}

bool SendQueue::complete(uint64_t wr_id, ibv_wc_status status, TimePoint now) {
  const auto sequence = static_cast<uint32_t>(wr_id);
  if (sequence - retired_ >= outstanding()) {
    counters_.add(Count::kStaleCompletions);
    return false;
  }
  progress_at_ = now;
  // Sends complete in order and failures always report, so the unsignalled ones succeeded.
  if (status == IBV_WC_SUCCESS) {
    retire_sent(sequence + 1);
    bytes_.adjust(now);
  } else {
    retire_sent(sequence);
    retire_lost(status == IBV_WC_WR_FLUSH_ERR ? Drop::kTxFlushed : Drop::kTxCompletionError);
    fault(ibv_wc_status_str(status));
  }
  balance_entries();

  if (state_ != State::kStopped || outstanding() > config_.depth / 2) return false;
  state_ = State::kRunning;
  counters_.add(Count::kTxQueueWakes);
  return true;
}

void SendQueue::retire_sent(uint32_t end) {
  const uint32_t count = end - retired_;
  uint64_t bytes = 0;
  for (uint32_t sequence = retired_; sequence != end; ++sequence) {
    Slot& sent = slot(sequence);
    bytes += sent.size;
    release(std::move(sent.packet));
  }
  retired_ = end;
  counters_.add(Count::kTxCompleted, count);
  counters_.add(Count::kTxPackets, count);
  counters_.add(Count::kTxBytes, bytes);
  if (config_.transport == IBV_QPT_RC) {
    counters_.add(Count::kTxRcPackets, count);
    counters_.add(Count::kTxRcBytes, bytes);
  }
}

void SendQueue::retire_lost(Drop reason) {
  release(std::move(slot(retired_++).packet));
  counters_.add(Count::kTxCompleted);
  counters_.add(reason);
}

void SendQueue::release(Packet packet) {
  if (!packet) return;
  bytes_.remove(packet.bytes().size());
  if (packet.is_large()) --large_packets_;
}

Duration SendQueue::watch(TimePoint now, Duration tick) {
  if (progress_at_ >= watched_at_) watched_for_ = {};
  watched_for_ += std::min(now - std::max(progress_at_, watched_at_), tick);
  watched_at_ = now;
  return watched_for_;
}

void SendQueue::fault(const char* cause) {
  if (std::exchange(state_, State::kFaulted) != State::kFaulted) fault_cause_ = cause;
}

void SendQueue::reset() {
  while (outstanding() > 0) retire_lost(Drop::kTxFlushed);
  balance_entries();
  last_is_signalled_ = true;
  state_ = State::kRunning;
}

void SendQueue::drop_backlog(Drop reason) {
  while (!backlog_.empty()) drop_front(reason);
}

bool SendQueue::has_finished_before(uint64_t number) const {
  const uint64_t oldest =
      outstanding() > 0 ? slots_[retired_ & slot_mask_].number : pushed_ - backlog_.size();
  return oldest >= number;
}

}  // namespace ipoib
