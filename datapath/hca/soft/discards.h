// The messages that a soft fabric has discarded, other than by an injected fault. Every process on
// the fabric adds to the same counts.
#pragma once

#include <array>
#include <atomic>
#include <string_view>

#include "datapath/wire/identifiers.h"

namespace ipoib::soft {

enum class Discard : uint8_t {
  kCongestion,
  kShortage,
  kNoRoute,
  kNoQueuePair,
  kWrongKey,
  kNoBuffer,
  kMalformed,
  kNoGrh,
  kEnd,
};

// In the order of Discard.
inline constexpr std::array<std::string_view, raw(Discard::kEnd)> kDiscardNames = {
    "congestion", "shortage",  "no_route",  "no_queue_pair",
    "wrong_key",  "no_buffer", "malformed", "no_grh"};

struct Discards {
  std::array<std::atomic<uint64_t>, kDiscardNames.size()> counts;

  // Returns `messages`, since a discarded message counts as taken.
  size_t add(Discard cause, size_t messages = 1) {
    counts[raw(cause)].fetch_add(messages, std::memory_order_relaxed);
    return messages;
  }
};

}  // namespace ipoib::soft
