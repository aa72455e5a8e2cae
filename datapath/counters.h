// What a link counts. Every packet that it loses is under exactly one Drop. The names are the keys
// of `ipoibctl stats`, so they never change; docs/counters.md says what each means.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace ipoib {

enum class Count : uint8_t {
  kTxPackets,
  kTxBytes,
  kTxRcPackets,
  kTxRcBytes,
  kTxHostFrames,
  kTxGenerated,
  kTxLocal,
  kTxZeroCopy,
  kTxSegmented,
  kTxFragmented,
  kTxTooBigErrors,
  kTxMarked,
  kTxSteered,
  kTxQueueFrames,
  kTxQueueDelay,
  kTxQueueDelayOver1ms,
  kTxQueueDelayOver10ms,
  kTxQueueDelayOver100ms,
  kTxPosted,
  kTxCompleted,
  kTxDoorbells,
  kTxQueueStops,
  kTxQueueWakes,
  kTxQueueResets,
  kTxWatchdogTimeouts,
  kRxPackets,
  kRxBytes,
  kRxRcPackets,
  kRxRcBytes,
  kRxMulticast,
  kRxOwnEchoes,
  kRxCmMessages,
  kRxFiltered,
  kRxHostFrames,
  kRxCoalesced,
  kRxSpread,
  kRxGenerated,
  kRxCut,
  kRxTooBigErrors,
  kRxPostFailures,
  kRxClientAbsent,
  kRxClientFull,
  kClientChanges,
  kStaleCompletions,
  kFailedAdapterCalls,
  kSaRequests,
  kSaRetries,
  kSaTimeouts,
  kPathFailures,
  kJoinFailures,
  kSendOnlyJoinFailures,
  kGroupsRefused,
  kNeighboursEvicted,
  kGuestsAdmitted,
  kGuestsEvicted,
  kConnectionsOpened,
  kConnectionsAccepted,
  kConnectionsRefused,
  kConnectionsFailed,
  kConnectionsExpired,
  kQueueHandovers,
  kQueueMessagesLost,
  kCarrierChanges,
  kSleeps,
  kEnd,
};

enum class Drop : uint8_t {
  kTxMalformed,
  kTxOffload,
  kTxNotIp,
  kTxVlan,
  kTxLooped,
  kTxTooManyGuests,
  kTxNoCarrier,
  kTxUnknownNeighbour,
  kTxOvertaken,
  kTxNoPath,
  kTxNoGroup,
  kTxTooBig,
  kTxNeighbourQueueFull,
  kTxPeerStalled,
  kTxStandingQueue,
  kTxConnectionLost,
  kTxTableFull,
  kTxNoBuffer,
  kTxHandoverFull,
  kTxPostFailed,
  kTxCompletionError,
  kTxFlushed,
  kRxMalformed,
  kRxBadChecksum,
  kRxUnknownType,
  kRxNoCarrier,
  kRxUnknownQueuePair,
  kRxMacCollision,
  kRxTooBig,
  kRxCompletionError,
  kRxHandoverFull,
  kRxHostRefused,
  kMadMalformed,
  kMadUnexpected,
  kEnd,
};

std::string_view name_of(Count count);
std::string_view name_of(Drop drop);

class Counters {
 public:
  void add(Count count, uint64_t amount = 1) { counts_[static_cast<size_t>(count)] += amount; }
  void add(Drop drop, uint64_t amount = 1) { drops_[static_cast<size_t>(drop)] += amount; }

  uint64_t operator[](Count count) const { return counts_[static_cast<size_t>(count)]; }
  uint64_t operator[](Drop drop) const { return drops_[static_cast<size_t>(drop)]; }

  Counters& operator+=(const Counters& other);
  uint64_t total_drops() const;
  std::vector<std::pair<std::string_view, uint64_t>> list() const;

 private:
  std::array<uint64_t, static_cast<size_t>(Count::kEnd)> counts_{};
  std::array<uint64_t, static_cast<size_t>(Drop::kEnd)> drops_{};
};

}  // namespace ipoib
