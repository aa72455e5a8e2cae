#include "netif/host/tap/tap_queue.h"

namespace ipoib {
namespace {

// Enough to share a doorbell.
constexpr size_t kFramesPerBatch = 32;
// So that a batch from each ring does not take all the large buffers.
constexpr size_t kLeastLargeCost = size_t{32} * 1024;

}  // namespace

void TapQueue::watch(Poller& poller) {
  for (size_t ring = 0; ring < rings_.count; ++ring) {
    poller.watch(device_.descriptor(ring), EPOLLIN | EPOLLET,
                 [this, ring](uint32_t /*events*/) { readable_ |= bit_of(ring); });
  }
}

bool TapQueue::read_frames(size_t ring, size_t bytes, PacketPool& pool, PacketList& frames,
                           Counters& counters) {
  size_t count = 0;
  for (size_t read = 0; count < kFramesPerBatch && read < bytes; ++count) {
    Packet frame = pool.take(PacketPool::kLargeFrame);
    if (!frame) break;
    const TapFrames::Outcome outcome = frames_.read(device_.descriptor(ring), frame);
    if (outcome == TapFrames::Outcome::kEmpty) {
      readable_ &= ~bit_of(ring);
      break;
    }
    if (outcome == TapFrames::Outcome::kMalformed) {
      counters.add(Drop::kTxMalformed);
      continue;
    }
    frame = pool.compact(std::move(frame));
    read += std::max(cost_of(frame.bytes().size()), frame.is_large() ? kLeastLargeCost : 0);
    frames.push(std::move(frame));
  }
  counters.add(Count::kTxHostFrames, count);
  return count > 0;
}

size_t TapQueue::write_frames(std::span<const HostFrame> frames) {
  // The host's stack runs inside write(), so its answer is often there already.
  readable_ |= bit_of(0);
  return static_cast<size_t>(std::ranges::count_if(frames, [this](const HostFrame& frame) {
    return !frames_.write(device_.writing_descriptor(), frame);
  }));
}

}  // namespace ipoib
