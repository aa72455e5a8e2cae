#include "datapath/hca/soft/queues.h"

#include <cerrno>

#include "datapath/hca/soft/queue_pair.h"

namespace ipoib::soft {

SoftCompletionQueue::SoftCompletionQueue(Device& device, uint32_t depth)
    : device_(device), entries_(depth) {
  device_.completion_queues.push_back(this);
}

SoftCompletionQueue::~SoftCompletionQueue() { std::erase(device_.completion_queues, this); }

int SoftCompletionQueue::poll(std::span<ibv_wc> completions) {
  if (overrun_) return -EOVERFLOW;
  const size_t count = std::min(completions.size(), visible_);
  visible_ -= count;
  for (ibv_wc& completion : completions.first(count)) {
    const Entry& entry = entries_.front();
    completion = entry.completion;
    if (entry.release.queue_pair != nullptr) {
      entry.release.queue_pair->release_sends(entry.release.sends);
    }
    entries_.pop();
  }
  sometimes_hurry();
  return static_cast<int>(count);
}

void SoftCompletionQueue::arm() {
  sometimes_hurry();
  armed_ = true;
  const bool is_eager = visible_ > 0 && (device_.temperament.event_for_queued_entries ||
                                         device_.faults.strikes(Fault::kEagerArming));
  if (is_eager || device_.faults.strikes(Fault::kSpuriousEvent)) notify();
  sometimes_hurry();
}

void SoftCompletionQueue::reveal(TimePoint by) {
  for (; visible_ < entries_.size() && entries_[visible_].due_at <= by; ++visible_) notify();
}

// Hardware completes at any moment, so a late entry may show between any two calls.
void SoftCompletionQueue::sometimes_hurry() {
  if (visible_ < entries_.size() && device_.faults.one_in(8)) reveal(kNever);
}

TimePoint SoftCompletionQueue::deadline() {
  return armed_ && visible_ < entries_.size() ? entries_[visible_].due_at : kNever;
}

void SoftCompletionQueue::add(const ibv_wc& completion, Release release) {
  if (overrun_) return;
  if (entries_.full()) {
    overrun_ = true;
    device_.raise(IBV_EVENT_CQ_ERR);
    return;
  }
  if (release.queue_pair != nullptr && device_.faults.strikes(Fault::kLostCompletion)) return;
  const TimePoint due_at = device_.now + device_.faults.time_up_to(Fault::kLateCompletion);
  Entry& entry = entries_.push({});
  entry.completion = completion;
  entry.release = release;
  entry.due_at = due_at;
  reveal(device_.now);
}

void SoftCompletionQueue::add_failure(uint64_t wr_id, ibv_wc_status status, Qpn qpn,
                                      Release release) {
  const auto noise = [this] { return static_cast<uint32_t>(noise_.next()); };
  ibv_wc completion{};
  completion.wr_id = wr_id;
  completion.status = status;
  completion.qp_num = raw(qpn);
  completion.opcode = static_cast<ibv_wc_opcode>(noise() & 0x83U);
  completion.byte_len = noise();
  completion.src_qp = noise();
  completion.wc_flags = noise();
  completion.pkey_index = static_cast<uint16_t>(noise());
  completion.slid = static_cast<uint16_t>(noise());
  completion.sl = static_cast<uint8_t>(noise());
  add(completion, release);
}

void SoftCompletionQueue::disown(const SoftQueuePair& queue_pair) {
  for (size_t index = 0; index < entries_.size(); ++index) {
    if (entries_[index].release.queue_pair == &queue_pair) entries_[index].release = {};
  }
}

void SoftCompletionQueue::discard_entries_of(Qpn qpn) {
  const size_t were_visible = std::exchange(visible_, 0);
  for (size_t index = 0, count = entries_.size(); index < count; ++index) {
    const Entry entry = entries_.front();
    entries_.pop();
    if (entry.completion.qp_num == raw(qpn)) continue;
    entries_.push(entry);
    if (index < were_visible) ++visible_;
  }
}

void SoftCompletionQueue::notify() {
  if (std::exchange(armed_, false)) ++device_.completion_events;
}

int SoftReceiveRing::post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) {
  for (ibv_recv_wr* request = first; request != nullptr; request = request->next) {
    if (request->num_sge != 1 || requests_.full() ||
        device_.faults.strikes(Fault::kReceivePostFailure)) {
      *refused = request;
      return request->num_sge != 1 ? EINVAL : ENOMEM;
    }
    requests_.push({request->wr_id, *request->sg_list});
  }
  return 0;
}

std::optional<SoftReceiveRing::Request> SoftReceiveRing::take() {
  if (requests_.empty()) return std::nullopt;
  const Request request = requests_.front();
  requests_.pop();
  last_taken_ = device_.turn;
  return request;
}

}  // namespace ipoib::soft
