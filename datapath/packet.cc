#include "datapath/packet.h"

#include "datapath/base/check.h"

namespace ipoib {
namespace {

constexpr size_t kHeadroom = 64;
constexpr size_t kSmallSize =
    round_up(kHeadroom + PacketPool::kSmallFrame + PacketPool::kLeastTailroom, 64);
// The tailroom holds all the headers of a 64 KiB frame cut into segments of 536 bytes.
constexpr size_t kLargeSize = round_up(kHeadroom + PacketPool::kLargeFrame + 8192, 64);

bool is_large(const PacketBuffer& buffer) { return buffer.memory.size() == kLargeSize; }

}  // namespace

bool Packet::is_large() const { return ipoib::is_large(*buffer_); }

void Packet::Return::operator()(PacketBuffer* buffer) const { buffer->pool->give_back(buffer); }

void PacketList::push(Packet packet) {
  ++size_;
  if (packet.is_large()) ++large_count_;
  PacketBuffer* buffer = packet.buffer_.release();
  buffer->next = nullptr;
  if (first_) {
    last_->next = buffer;
  } else {
    first_ = Packet(buffer);
  }
  last_ = buffer;
}

Packet PacketList::pop() {
  IPOIB_CHECK(!empty());
  --size_;
  if (first_.is_large()) --large_count_;
  return std::exchange(first_, Packet(first_.buffer_->next));
}

size_t PacketList::clear() {
  const size_t count = size_;
  while (!empty()) pop();
  return count;
}

PacketPool::PacketPool()
    : memory_(Mapping::anonymous(kLargeCount * kLargeSize + kSmallCount * kSmallSize)),
      buffers_(kLargeCount + kSmallCount),
      in_use_(buffers_.size()) {
  MutableBytes rest = memory_.bytes();
  for (size_t index = 0; index < buffers_.size(); ++index) {
    PacketBuffer& buffer = buffers_[index];
    buffer.pool = this;
    buffer.memory = rest.first(index < kLargeCount ? kLargeSize : kSmallSize);
    rest = rest.subspan(buffer.memory.size());
    give_back(&buffer);
  }
}

PacketPool::~PacketPool() { IPOIB_CHECK(in_use_ == 0); }

Packet PacketPool::take(size_t size) {
  IPOIB_CHECK(size <= kLargeFrame);
  return take_from(size <= kSmallFrame && free_small_ != nullptr ? free_small_ : free_large_, size);
}

Packet PacketPool::compact(Packet packet) {
  if (packet.bytes().size() > kSmallFrame || !packet.is_large()) return packet;
  Packet small = take_from(free_small_, packet.bytes().size());
  if (!small) return packet;
  store_bytes(small.bytes(), 0, packet.bytes());
  small.notes() = packet.notes();
  return small;
}

Packet PacketPool::take_from(PacketBuffer*& free_list, size_t size) {
  if (free_list == nullptr) return {};
  PacketBuffer* buffer = std::exchange(free_list, free_list->next);
  buffer->contents = buffer->memory.subspan(kHeadroom, size);
  buffer->notes = {};
  ++in_use_;
  return Packet(buffer);
}

void PacketPool::give_back(PacketBuffer* buffer) {
  PacketBuffer*& free_list = is_large(*buffer) ? free_large_ : free_small_;
  buffer->next = std::exchange(free_list, buffer);
  --in_use_;
}

}  // namespace ipoib
