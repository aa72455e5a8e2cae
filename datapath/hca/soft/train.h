// A train is one frame with several short messages that would each have had the same header, but
// for a PSN that counts up. It only saves work: faults strike its messages one by one.
//
//   FrameHeader │ 32 sizes of 16 bits, zero where unused │ messages, each padded to a cache line
#pragma once

#include "datapath/hca/adapter.h"
#include "datapath/hca/soft/frame.h"

namespace ipoib::soft {

inline constexpr size_t kLongestTrain = 32;

// A message to send, where it lies.
struct Message {
  std::array<Bytes, kSendSges> parts{};

  size_t size() const { return parts[0].size() + parts[1].size(); }
  void copy_to(MutableBytes room) const {
    store_bytes(room, 0, parts[0]);
    store_bytes(room, parts[0].size(), parts[1]);
  }
};

constexpr bool may_join_train(size_t message_size) {
  return message_size != 0 && message_size <= kLargestIbMtu;
}

// The most that a message takes of a lane, alone or in a train.
constexpr size_t lane_share(size_t message_size) { return 64 + round_up(message_size, 64); }

// What follows the header: one message as it is, or several as a train.
size_t body_size(std::span<const Message> messages);
void write_body(MutableBytes room, std::span<const Message> messages);
Opcode train_of(Opcode single);

// The header that message `index` of a train would have had alone.
FrameHeader header_of_message(FrameHeader first, size_t index);

// Reads frames of either kind. It copies all that it checks, since the sender can still write.
class FrameReader {
 public:
  // Valid until the next call. A frame that makes no sense has no messages.
  std::span<const Bytes> read(Bytes frame);
  // Of the first message.
  const FrameHeader& header() const { return header_; }

 private:
  FrameHeader header_;
  std::array<Bytes, kLongestTrain> messages_;
};

}  // namespace ipoib::soft
