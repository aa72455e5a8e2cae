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
  const bool is_eager = visible_ > 0 && (device_.profile.event_for_queued_entries ||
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

void SoftCompletionQueue::overrun() {
  if (!std::exchange(overrun_, true)) device_.raise(IBV_EVENT_CQ_ERR);
}

void SoftCompletionQueue::show_newest_in_time() {
  entries_[entries_.size() - 1].due_at += device_.faults.time_up_to(Fault::kLateCompletion);
  reveal(device_.now);
}

void SoftCompletionQueue::add_failure(uint64_t wr_id, ibv_wc_status status, Qpn qpn,
                                      Release release) {
  const auto noise = [this] { return static_cast<uint32_t>(noise_.next()); };
  ibv_wc completion{};
  completion.status = status;
  completion.qp_num = raw(qpn);
  completion.opcode = static_cast<ibv_wc_opcode>(noise() & 0x83U);
  completion.src_qp = noise();
  completion.wc_flags = noise();
  completion.pkey_index = static_cast<uint16_t>(noise());
  completion.slid = static_cast<uint16_t>(noise());
  completion.sl = static_cast<uint8_t>(noise());
  add(completion, wr_id, noise(), release);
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

int SoftReceiveRing::post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) {
  for (ibv_recv_wr* request = first; request != nullptr; request = request->next) {
    if (request->num_sge != 1 || requests_.full() ||
        device_.faults.strikes(Fault::kReceivePostFailure)) {
      *refused = request;
      return request->num_sge != 1 ? EINVAL : ENOMEM;
    }
    Request& posted = requests_.push();
    posted.wr_id = request->wr_id;
    posted.buffer = *request->sg_list;
  }
  return 0;
}

}  // namespace ipoib::soft
