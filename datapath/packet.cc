#include "datapath/packet.h"

namespace ipoib {
namespace {

constexpr size_t kSmallSize =
    round_up(PacketPool::kHeadroom + PacketPool::kSmallFrame + PacketPool::kLeastTailroom, 64);
// The tailroom holds all the headers of a 64 KiB frame split into segments of 536 bytes.
constexpr size_t kLargeSize = round_up(PacketPool::kHeadroom + PacketPool::kLargeFrame + 8192, 64);

}  // namespace

size_t PacketList::clear() {
  const size_t count = size_;
  while (!empty()) pop();
  return count;
}

size_t PacketPool::memory_size() { return kLargeCount * kLargeSize + kSmallCount * kSmallSize; }

PacketPool::PacketPool()
    : memory_(Mapping::anonymous(memory_size())),
      buffers_(kLargeCount + kSmallCount),
      in_use_(buffers_.size()) {
  MutableBytes rest = memory_.bytes();
  for (size_t index = 0; index < buffers_.size(); ++index) {
    PacketBuffer& buffer = buffers_[index];
    buffer.pool = this;
    buffer.is_large = index < kLargeCount;
    buffer.memory = rest.first(buffer.is_large ? kLargeSize : kSmallSize);
    rest = rest.subspan(buffer.memory.size());
    give_back(&buffer);
  }
}

PacketPool::~PacketPool() { IPOIB_CHECK(in_use_ == 0); }

Packet PacketPool::compact(Packet packet) {
  if (packet.bytes().size() > kSmallFrame || !packet.is_large()) return packet;
  Packet small = take_from(free_small_, packet.bytes().size());
  if (!small) return packet;
  store_bytes(small.bytes(), 0, packet.bytes());
  small.meta() = packet.meta();
  return small;
}

}  // namespace ipoib
