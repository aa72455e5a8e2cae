// Outgoing packets, in registered memory from the moment the host hands them over. One thread
// owns a pool and all its packets. Taking, queueing and returning them allocates nothing.
#pragma once

#include <vector>

#include "datapath/base/check.h"
#include "datapath/base/mapping.h"
#include "datapath/base/time.h"
#include "datapath/hca/adapter.h"
#include "datapath/wire/ethernet.h"
#include "datapath/wire/offload.h"
#include "datapath/wire/segmentation.h"

namespace ipoib {

struct DatagramTarget {
  ibv_ah* address_handle = nullptr;
  Qpn qpn{};
  uint32_t qkey = 0;
};

// What the stages of the send path note about a packet.
struct PacketMeta {
  Offload offload{};
  // When the host queued it, as far as we can tell, and when it joined its next hop's backlog.
  TimePoint queued_at{};
  TimePoint admitted_at{};
  // Its flow's hash, and which of the scheduler's inputs it came by.
  uint32_t flow = 0;
  uint8_t input = 0;
  Qpn endpoint{};
  Mac next_hop{};
  // Empty for ARP.
  std::optional<IpHeader> ip{};
  // ARP and neighbour discovery, which stay on UD (RFC 4755 7).
  bool is_arp_or_nd = false;
  // If not zero, the packet is above this MTU, and its sender is to be told.
  uint16_t exceeded_mtu = 0;
  SegmentPlan plan{};
  DatagramTarget target{};
};

// One frame in the host's own memory, which is sent from there. We may change it in the meantime.
class Loan : public NonMovable {
 public:
  // Neither we nor the adapter will touch the frame again.
  virtual void end() = 0;

  uint32_t lkey = 0;
};

class PacketPool;

struct PacketBuffer {
  PacketPool* pool = nullptr;
  PacketBuffer* next = nullptr;
  MutableBytes memory;
  // Within `memory`, unless there is a loan.
  MutableBytes contents;
  Loan* loan = nullptr;
  bool is_large = false;
  PacketMeta meta;
};

// Owns a buffer. Unlike a unique_ptr's, its moves are always inlined, and so cost nothing.
class Packet {
 public:
  Packet() = default;
  [[gnu::always_inline]] Packet(Packet&& other) noexcept : buffer_(other.release()) {}
  [[gnu::always_inline]] Packet& operator=(Packet&& other) noexcept {
    const Packet replaced(std::exchange(buffer_, other.release()));
    return *this;
  }
  ~Packet();

  explicit operator bool() const { return buffer_ != nullptr; }
  MutableBytes bytes() const { return buffer_->contents; }
  PacketMeta& meta() const { return buffer_->meta; }
  PacketBuffer& buffer() const { return *buffer_; }
  bool is_large() const { return buffer_->is_large; }

  // From the first byte to the end of the buffer. A lent frame cannot grow.
  MutableBytes room() const {
    if (buffer_->loan != nullptr) return bytes();
    return {bytes().data(), std::to_address(buffer_->memory.end())};
  }
  void resize(size_t size) const { buffer_->contents = room().first(size); }

 private:
  friend class PacketPool;
  friend class PacketList;

  explicit Packet(PacketBuffer* buffer) : buffer_(buffer) {}
  PacketBuffer* release() { return std::exchange(buffer_, nullptr); }

  PacketBuffer* buffer_ = nullptr;
};

// A first-in, first-out list, linked through the buffers themselves.
class PacketList {
 public:
  PacketList() = default;
  PacketList(const PacketList&) = delete;
  PacketList& operator=(const PacketList&) = delete;
  ~PacketList() { clear(); }

  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  size_t large_count() const { return large_count_; }

  // The first packet, still in the list. Its buffer's `next` leads through the others.
  Packet& front() { return first_; }
  const PacketBuffer* first_buffer() const { return first_.buffer_; }
  const PacketBuffer& last_buffer() const { return *last_; }

  // Calls visit(packet) for each, in order. It must not change the list.
  template <typename Visit>
  void for_each(Visit visit) {
    for (PacketBuffer* buffer = first_.buffer_; buffer != nullptr; buffer = buffer->next)
      visit(*buffer);
  }

  void push(Packet packet);
  Packet pop();
  // Moves packets from the front to the end of `to`, for as long as take(buffer) is true.
  template <typename Take>
  void move_while(PacketList& to, Take take);
  // Returns how many it dropped.
  size_t clear();

 private:
  Packet first_;
  PacketBuffer* last_ = nullptr;
  size_t size_ = 0;
  size_t large_count_ = 0;
};

class PacketPool {
 public:
  // The longest frames: an Ethernet header and 64 KiB, or the usual UD MTU.
  static constexpr size_t kLargeFrame = 65600;
  static constexpr size_t kSmallFrame = EthernetHeader::kSize + 2048;
  static constexpr size_t kHeadroom = 64;
  // After any frame there is at least this much room, for the headers of its pieces.
  static constexpr size_t kLeastTailroom = kIpoibHeaderSize + SegmentPlan::kLargestHeader;

  static constexpr size_t kLargeCount = 256;
  static constexpr size_t kSmallCount = 4096;

  static size_t memory_size();

  PacketPool();
  PacketPool(const PacketPool&) = delete;
  PacketPool& operator=(const PacketPool&) = delete;
  ~PacketPool();

  // A packet of `size` bytes, or an empty one if no buffer is free.
  Packet take(size_t size);
  // The same for a frame that stays where it is. It holds a buffer too, for its segments' headers.
  Packet borrow(MutableBytes frame, Loan& loan);
  // The same frame in a small buffer, if it fits and one is free.
  Packet compact(Packet packet);

  bool has_large() const { return free_large_ != nullptr; }
  size_t large_left() const { return large_left_; }
  size_t in_use() const { return in_use_; }
  MutableBytes memory() const { return memory_.bytes(); }

 private:
  friend class Packet;

  Packet take_from(PacketBuffer*& free_list, size_t size);
  void give_back(PacketBuffer* buffer);

  Mapping memory_;
  std::vector<PacketBuffer> buffers_;
  // Last in, first out, so that a busy link works in a few warm buffers.
  PacketBuffer* free_large_ = nullptr;
  PacketBuffer* free_small_ = nullptr;
  size_t in_use_ = 0;
  size_t large_left_ = 0;
  // GCC would clear each packet's with a string instruction, which is slower than this copy.
  PacketMeta blank_;
};

[[gnu::always_inline]] inline Packet::~Packet() {
  if (buffer_ != nullptr) buffer_->pool->give_back(buffer_);
}

[[gnu::always_inline]] inline void PacketList::push(Packet packet) {
  ++size_;
  if (packet.is_large()) ++large_count_;
  PacketBuffer* buffer = packet.release();
  buffer->next = nullptr;
  (first_ ? last_->next : first_.buffer_) = buffer;
  last_ = buffer;
}

[[gnu::always_inline]] inline Packet PacketList::pop() {
  IPOIB_CHECK(!empty());
  --size_;
  if (first_.is_large()) --large_count_;
  return Packet(std::exchange(first_.buffer_, first_.buffer_->next));
}

template <typename Take>
void PacketList::move_while(PacketList& to, Take take) {
  PacketBuffer* last = nullptr;
  size_t count = 0;
  size_t large = 0;
  for (PacketBuffer* next = first_.buffer_; next != nullptr && take(*next); next = next->next) {
    last = next;
    ++count;
    large += next->is_large ? 1 : 0;
  }
  if (last == nullptr) return;
  (to.first_ ? to.last_->next : to.first_.buffer_) =
      std::exchange(first_.buffer_, std::exchange(last->next, nullptr));
  to.last_ = last;
  size_ -= count;
  to.size_ += count;
  large_count_ -= large;
  to.large_count_ += large;
}

inline Packet PacketPool::take(size_t size) {
  IPOIB_CHECK(size <= kLargeFrame);
  return take_from(size <= kSmallFrame && free_small_ != nullptr ? free_small_ : free_large_, size);
}

inline Packet PacketPool::borrow(MutableBytes frame, Loan& loan) {
  Packet packet = take(frame.size());
  if (!packet) return packet;
  packet.buffer_->contents = frame;
  packet.buffer_->loan = &loan;
  return packet;
}

inline Packet PacketPool::take_from(PacketBuffer*& free_list, size_t size) {
  if (free_list == nullptr) return {};
  PacketBuffer* buffer = std::exchange(free_list, free_list->next);
  buffer->contents = buffer->memory.subspan(kHeadroom, size);
  buffer->meta = blank_;
  ++in_use_;
  if (buffer->is_large) --large_left_;
  return Packet(buffer);
}

inline void PacketPool::give_back(PacketBuffer* buffer) {
  if (buffer->loan != nullptr) std::exchange(buffer->loan, nullptr)->end();
  PacketBuffer*& free_list = buffer->is_large ? free_large_ : free_small_;
  buffer->next = std::exchange(free_list, buffer);
  --in_use_;
  if (buffer->is_large) ++large_left_;
}

}  // namespace ipoib
