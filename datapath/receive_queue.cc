#include "datapath/receive_queue.h"

#include <numeric>

#include "datapath/base/check.h"

namespace ipoib {
namespace {

constexpr size_t kLongestChain = 64;

size_t stride_for(size_t buffer_size) {
  return ReceiveQueue::kHeadroom + round_up(buffer_size, 64);
}

}  // namespace

size_t ReceiveQueue::memory_size(uint32_t depth, size_t buffer_size) {
  return depth * stride_for(buffer_size);
}

ReceiveQueue::ReceiveQueue(Adapter& adapter, uint32_t depth, size_t buffer_size, uint32_t tag,
                           Counters& counters)
    : buffer_size_(buffer_size),
      tag_(tag),
      counters_(counters),
      memory_(Mapping::anonymous(memory_size(depth, buffer_size))),
      region_(adapter.register_memory(memory_.bytes())),
      srq_(adapter.limits().has_srq ? adapter.create_srq(depth) : nullptr),
      is_posted_(depth) {
  IPOIB_CHECK(depth <= 1U << 16U);
  if (srq_) start_on(*srq_);
}

bool ReceiveQueue::start_on(ReceiveRing& ring) {
  if (std::exchange(ring_, &ring) != nullptr) ++generation_;
  is_paused_ = false;
  is_posted_.assign(depth(), 0);
  unposted_.resize(depth());
  std::iota(unposted_.begin(), unposted_.end(), 0);
  return refill();
}

void ReceiveQueue::resume() {
  is_paused_ = false;
  refill();
}

MutableBytes ReceiveQueue::buffer(uint32_t index) const {
  return memory_.bytes().subspan(index * stride_for(buffer_size_) + kHeadroom, buffer_size_);
}

std::optional<MutableBytes> ReceiveQueue::take(uint64_t wr_id) {
  const auto index = static_cast<uint16_t>(wr_id);
  if (wr_id >> 16U != id_prefix() || index >= is_posted_.size() || is_posted_[index] == 0)
    return std::nullopt;
  is_posted_[index] = 0;
  unposted_.push_back(index);
  return buffer(index);
}

bool ReceiveQueue::refill() {
  while (!unposted_.empty() && !is_paused_) {
    std::array<ibv_recv_wr, kLongestChain> requests;
    std::array<ibv_sge, kLongestChain> entries;
    const size_t length = std::min(unposted_.size(), kLongestChain);
    const uint32_t lkey = region_->lkey();
    for (size_t position = 0; position < length; ++position) {
      const uint32_t index = unposted_[unposted_.size() - 1 - position];
      entries[position] = {reinterpret_cast<uintptr_t>(buffer(index).data()),
                           static_cast<uint32_t>(buffer_size_), lkey};
      requests[position] = {id_prefix() << 16U | index,
                            position + 1 < length ? &requests[position + 1] : nullptr,
                            &entries[position], 1};
    }

    ibv_recv_wr* refused = requests.data();
    const int error = ring_->post_receive(requests.data(), &refused);
    const size_t accepted = error == 0 ? length : static_cast<size_t>(refused - requests.data());
    for (size_t count = 0; count < accepted; ++count) {
      is_posted_[unposted_.back()] = 1;
      unposted_.pop_back();
    }
    if (error != 0) {
      counters_.add(Count::kRxPostFailures);
      return false;
    }
  }
  return true;
}

}  // namespace ipoib
