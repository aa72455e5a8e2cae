#include "datapath/pinned_memory.h"

#include <bit>

#include "datapath/packet.h"
#include "datapath/receive_queue.h"

namespace ipoib {
namespace {

constexpr size_t kCqEntry = 64;
constexpr size_t kSrqEntry = 32;
constexpr size_t kReceiveEntry = 16;
// With 128 bytes inline (mlx5_calc_send_wqe).
constexpr size_t kDatagramSendEntry = 256;
constexpr size_t kConnectedSendEntry = 384;

class Estimate {
 public:
  explicit Estimate(size_t page) : page_(page) {}

  size_t one_queue(const DatapathConfig& config, const AdapterLimits& limits) const {
    const Dimensions sizes(config, limits, "the adapter");
    size_t total =
        round_up(PacketPool::memory_size(), page_) + completion_queue(sizes.send_cq_depth) +
        completion_queue(sizes.receive_cq_depth) +
        queue_pair(config.send_depth, kDatagramSendEntry) +
        receive_queue(config.datagram_receive_depth, sizes.datagram_buffer_size, limits.has_srq);
    if (config.connected_receive_depth != 0 && limits.has_srq)
      total += receive_queue(config.connected_receive_depth, kConnectedBufferSize, true);
    return total;
  }

  size_t one_peer(const DatapathConfig& config, const AdapterLimits& limits) const {
    if (config.connected_receive_depth == 0) return 0;
    size_t total =
        queue_pair(config.send_depth, kConnectedSendEntry) + queue_pair(1, kConnectedSendEntry);
    if (limits.has_srq) return total;
    for (const uint32_t depth : {kSenderDepth, kReceiverDepth}) {
      total += receive_queue(std::min(depth, config.connected_receive_depth), kConnectedBufferSize,
                             false);
    }
    return total;
  }

 private:
  size_t ring(size_t entries, size_t entry_size) const {
    return round_up(std::bit_ceil(entries * entry_size), page_);
  }

  // Each object also pins the page that holds its doorbell record.
  size_t completion_queue(size_t depth) const { return ring(depth + 1, kCqEntry) + page_; }
  size_t queue_pair(size_t depth, size_t entry_size) const {
    return ring(depth, entry_size) + page_;
  }

  size_t receive_queue(uint32_t depth, size_t buffer_size, bool has_srq) const {
    // An SRQ has as many entries again, for those that the adapter may still be reading.
    return round_up(ReceiveQueue::memory_size(depth, buffer_size), page_) +
           (has_srq ? ring(2 * size_t{depth} + 2, kSrqEntry) + page_ : ring(depth, kReceiveEntry));
  }

  size_t page_;
};

}  // namespace

PinnedMemory pinned_memory(const DatapathConfig& config, unsigned queues,
                           const AdapterLimits& limits, size_t page) {
  const Estimate estimate(page);
  return {estimate.one_queue(config, limits) +
              (queues - 1) * estimate.one_queue(config.for_further_queue(), limits),
          estimate.one_peer(config, limits)};
}

}  // namespace ipoib
