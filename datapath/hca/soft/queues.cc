#include "datapath/hca/soft/queues.h"

#include <cerrno>

#include "datapath/hca/soft/queue_pair.h"

namespace ipoib::soft {

int SoftCompletionQueue::poll(std::span<ibv_wc> completions) {
  if (overrun_) return -EOVERFLOW;
  const size_t count = std::min(completions.size(), entries_.size());
  for (ibv_wc& completion : completions.first(count)) {
    const Entry& entry = entries_.front();
    completion = entry.completion;
    if (entry.release.queue_pair != nullptr) {
      entry.release.queue_pair->release_sends(entry.release.sends);
    }
    entries_.pop();
  }
  return static_cast<int>(count);
}

void SoftCompletionQueue::arm() {
  armed_ = true;
  if (device_.temperament.event_for_queued_entries && !entries_.empty()) notify();
}

void SoftCompletionQueue::add(const ibv_wc& completion, Release release) {
  if (overrun_) return;
  if (entries_.full()) {
    overrun_ = true;
    device_.raise(IBV_EVENT_CQ_ERR);
    return;
  }
  entries_.push({completion, release});
  notify();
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

void SoftCompletionQueue::notify() {
  if (std::exchange(armed_, false)) ++device_.completion_events;
}

int SoftReceiveRing::post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) {
  for (ibv_recv_wr* request = first; request != nullptr; request = request->next) {
    if (request->num_sge != 1 || requests_.full()) {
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
