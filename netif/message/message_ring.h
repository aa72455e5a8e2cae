// Typed messages from one thread to another, over an SPSC ring. A message is a plain value, with or
// without bytes after it. Neither side ever waits for the other.
#pragma once

#include <deque>
#include <functional>
#include <new>
#include <vector>

#include "datapath/base/spsc_ring.h"
#include "datapath/wire/bytes.h"

namespace ipoib {

// Makes a thread take another turn. Any thread may call it.
using Waker = std::function<void()>;

template <typename... Messages>
class MessageRing {
 public:
  // Holds the longest frame, or some 2000 ARP packets.
  static constexpr size_t kCapacity = size_t{256} * 1024;
  // The most messages that one call of receive() handles.
  static constexpr size_t kBudget = 128;

  MessageRing(Waker producer, Waker consumer, size_t capacity = kCapacity)
      : ring_(capacity), wake_producer_(std::move(producer)), wake_consumer_(std::move(consumer)) {}

  // For the producer. False if the ring is full. The producer is then woken once there is room.
  template <typename Message>
  bool try_send(const Message& message, Bytes payload = {}) {
    const MutableBytes record =
        backlog_.empty() ? reserve(size_of(message, payload)) : MutableBytes();
    if (record.empty()) return false;
    encode(record, message, payload);
    commit();
    ++sent_;
    return true;
  }

  // What finds the ring full waits in the backlog, which the caller must keep bounded.
  template <typename Message>
  void send(const Message& message, Bytes payload = {}) {
    if (try_send(message, payload)) return;
    encode(backlog_.emplace_back(size_of(message, payload)), message, payload);
    ++sent_;
  }
  // If not, the producer is woken once there is more.
  bool has_room(size_t bytes) {
    if (ring_.free_bytes() >= bytes) return true;
    wants_room_.exchange(true);
    return ring_.free_bytes() >= bytes;
  }
  size_t backlog() const { return backlog_.size(); }

  // Call it at the end of each turn, so that a batch costs one wake-up. True if the backlog shrank.
  bool flush() {
    const size_t before = backlog_.size();
    for (; !backlog_.empty(); backlog_.pop_front()) {
      const MutableBytes record = reserve(backlog_.front().size());
      if (record.empty()) break;
      store_bytes(record, 0, backlog_.front());
      commit();
    }
    if (has_unannounced_ && std::exchange(has_unannounced_, false)) wake_consumer_();
    return backlog_.size() != before;
  }

  // For the consumer. Calls handler(message, payload) for each in turn, until one returns false,
  // which leaves that message in the ring. The payload may be changed. True if any was consumed.
  template <typename Handler>
  bool receive(Handler handler) {
    return receive(handler, [] {});
  }

  // The same, with every payload valid until `finish` has returned.
  template <typename Handler, typename Finish>
  bool receive(Handler handler, Finish finish) {
    size_t count = 0;
    for (; count < kBudget; ++count, ring_.skip()) {
      const MutableBytes record = ring_.front();
      if (record.empty() || !(decode<Messages>(record, handler) || ...)) break;
    }
    if (count == 0) return false;
    finish();
    ring_.release();
    received_ += count;
    if (wants_room_.exchange(false)) wake_producer_();
    return true;
  }

  // Each side counts its own messages. The first includes the backlog.
  uint64_t sent() const { return sent_; }
  uint64_t received() const { return received_; }

  // From either side.
  bool empty() const { return ring_.empty(); }

 private:
  // A record is its type's tag, the message, and the payload.
  static constexpr size_t kMessageAt = SpscRing::kAlignment;

  template <typename Message>
  static constexpr uint8_t tag_of() {
    static_assert((std::is_same_v<Message, Messages> || ...));
    static_assert(std::is_trivially_copyable_v<Message> && alignof(Message) <= kMessageAt);
    uint8_t tag = 0;
    static_cast<void>(((++tag, std::is_same_v<Message, Messages>) || ...));
    return tag;
  }

  template <typename Message>
  static size_t size_of(const Message& message, Bytes payload) {
    return kMessageAt + sizeof message + payload.size();
  }

  template <typename Message>
  static void encode(MutableBytes record, const Message& message, Bytes payload) {
    record[0] = tag_of<Message>();
    new (&record[kMessageAt]) Message(message);
    store_bytes(record, kMessageAt + sizeof message, payload);
  }

  template <typename Message, typename Handler>
  static bool decode(MutableBytes record, Handler& handler) {
    return record[0] == tag_of<Message>() &&
           handler(*reinterpret_cast<const Message*>(&record[kMessageAt]),
                   record.subspan(kMessageAt + sizeof(Message)));
  }

  // Both sides exchange the flag. So either the consumer sees it set, or the second attempt sees
  // the room that the consumer made.
  MutableBytes reserve(size_t size) {
    const MutableBytes record = ring_.reserve(size);
    if (!record.empty()) return record;
    wants_room_.exchange(true);
    return ring_.reserve(size);
  }

  void commit() {
    ring_.commit();
    has_unannounced_ = true;
  }

  SpscRing ring_;
  std::atomic<bool> wants_room_ = false;
  Waker wake_producer_;
  Waker wake_consumer_;
  // The producer's alone.
  std::deque<std::vector<uint8_t>> backlog_;
  bool has_unannounced_ = false;
  uint64_t sent_ = 0;
  // The consumer's alone.
  alignas(64) uint64_t received_ = 0;
};

}  // namespace ipoib
