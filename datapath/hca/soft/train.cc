#include "datapath/hca/soft/train.h"

#include <cstring>

namespace ipoib::soft {
namespace {

using Sizes = std::array<uint16_t, kLongestTrain>;

constexpr size_t kCacheLine = 64;
constexpr size_t kFetchAhead = 4096;

constexpr size_t padded(size_t size) { return round_up(size, kCacheLine); }

static_assert(padded(sizeof(Sizes)) == sizeof(Sizes));

}  // namespace

size_t body_size(std::span<const Message> messages) {
  if (messages.size() == 1) return messages.front().size();
  size_t size = sizeof(Sizes);
  for (const Message& message : messages) size += padded(message.size());
  return size;
}

// x86 otherwise fetches a line only to read it, and the receiver's core keeps its copy.
#if defined(__x86_64__)
[[gnu::target("prfchw")]]
#endif
void write_body(MutableBytes room, std::span<const Message> messages) {
  if (messages.size() == 1) return messages.front().copy_to(room);
  std::ranges::fill(room.first(sizeof(Sizes)), 0);
  size_t at = sizeof(Sizes);
  size_t fetched = 0;
  for (size_t index = 0; index < messages.size(); ++index) {
    for (; fetched < std::min(room.size(), at + kFetchAhead); fetched += kCacheLine)
      __builtin_prefetch(&room[fetched], 1);
    const auto size = static_cast<uint16_t>(messages[index].size());
    std::memcpy(&room[index * sizeof size], &size, sizeof size);
    messages[index].copy_to(room.subspan(at));
    at += padded(size);
  }
}

Opcode train_of(Opcode single) {
  return single == Opcode::kSend ? Opcode::kSendTrain : Opcode::kDatagramTrain;
}

FrameHeader header_of_message(FrameHeader first, size_t index) {
  if (first.opcode == Opcode::kSend) first.qkey_or_psn += static_cast<uint32_t>(index);
  return first;
}

std::span<const Bytes> FrameReader::read(Bytes frame) {
  if (frame.size() < sizeof header_) return {};
  std::memcpy(&header_, frame.data(), sizeof header_);
  Bytes rest = frame.subspan(sizeof header_);
  if (header_.opcode != Opcode::kDatagramTrain && header_.opcode != Opcode::kSendTrain) {
    messages_[0] = rest;
    return std::span(messages_).first(1);
  }
  header_.opcode = header_.opcode == Opcode::kSendTrain ? Opcode::kSend : Opcode::kDatagram;

  Sizes sizes;
  if (rest.size() < sizeof sizes) return {};
  std::memcpy(sizes.data(), rest.data(), sizeof sizes);
  rest = rest.subspan(sizeof sizes);
  size_t count = 0;
  for (; count < sizes.size() && sizes[count] != 0; ++count) {
    if (padded(sizes[count]) > rest.size()) return {};
    messages_[count] = rest.first(sizes[count]);
    // Another core wrote them, and these fetches overlap.
    __builtin_prefetch(rest.data());
    rest = rest.subspan(padded(sizes[count]));
  }
  return std::span(messages_).first(count);
}

}  // namespace ipoib::soft
