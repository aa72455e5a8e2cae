#include "datapath/reaper.h"

#include "datapath/base/check.h"

namespace ipoib {
namespace {

// A queue's id is its entry's generation, then its index.
uint16_t index_in(uint32_t id) { return static_cast<uint16_t>(id); }

}  // namespace

Reaper::Reaper(Adapter& adapter, uint32_t depth, uint32_t shared_entries, uint32_t lkey,
               Counters& counters)
    : cq_(adapter.create_completion_queue(depth)),
      shared_entries_(shared_entries),
      lkey_(lkey),
      counters_(counters) {}

SendQueue& Reaper::add(QueuePair& qp, ibv_qp_type transport, uint32_t depth, uint32_t own_entries) {
  const auto vacant = std::ranges::find_if(entries_, [](const Entry& old) { return !old.queue; });
  const auto index = static_cast<uint32_t>(vacant - entries_.begin());
  IPOIB_CHECK(index_in(index) == index);
  if (index == entries_.size()) {
    entries_.emplace_back();
    to_flush_.reserve(entries_.capacity());
  }
  Entry& entry = entries_[index];
  const uint32_t id = uint32_t{++entry.generation} << 16U | index;
  entry.queue = std::make_unique<SendQueue>(
      qp, SendQueue::Config{transport, depth, lkey_, id, own_entries}, shared_entries_, counters_);
  return *entry.queue;
}

void Reaper::remove(SendQueue& queue) {
  IPOIB_CHECK(queue.is_idle());
  entries_[index_in(queue.id())].queue.reset();
}

void Reaper::send(SendQueue& queue, Packet packet, TimePoint now) {
  queue.push(std::move(packet), now);
  const uint16_t index = index_in(queue.id());
  if (!std::exchange(entries_[index].awaits_flush, true)) to_flush_.push_back(index);
}

void Reaper::flush() {
  for (const uint16_t index : to_flush_) {
    Entry& entry = entries_[index];
    entry.awaits_flush = false;
    if (!entry.queue) continue;
    entry.queue->pump();
    note_state(*entry.queue);
  }
  to_flush_.clear();
}

size_t Reaper::reap(TimePoint now) {
  std::array<ibv_wc, kBudget> completions;
  const auto count = static_cast<size_t>(std::max(cq_->poll(completions), 0));
  for (const ibv_wc& completion : std::span(completions).first(count)) {
    SendQueue* queue = find(SendQueue::id_in(completion.wr_id));
    if (queue == nullptr) {
      counters_.add(Count::kStaleCompletions);
      continue;
    }
    // The host may never send again, so the queue must be restarted here.
    if (queue->complete(completion.wr_id, completion.status, now)) queue->pump();
    note_state(*queue);
  }
  return count;
}

SendQueue* Reaper::find(uint32_t id) {
  if (index_in(id) >= entries_.size()) return nullptr;
  SendQueue* queue = entries_[index_in(id)].queue.get();
  return queue != nullptr && queue->id() == id ? queue : nullptr;
}

void Reaper::note_state(const SendQueue& queue) {
  has_fault_ |= queue.state() == SendQueue::State::kFaulted;
}

}  // namespace ipoib
