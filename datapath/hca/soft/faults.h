// The faults that a soft fabric can be told to have. The simulator and `ipoibctl fabric set` turn
// the same knobs. Each is fabric-wide, and off at zero.
#pragma once

#include <array>
#include <atomic>
#include <string_view>

#include "datapath/base/hash.h"
#include "datapath/base/time.h"
#include "datapath/wire/identifiers.h"

namespace ipoib::soft {

enum class Fault : uint8_t {
  kLoss,
  kDelay,
  kReorder,
  kPostFailure,
  kReceivePostFailure,
  kSendError,
  kNotReady,
  kLateCompletion,
  kLostCompletion,
  kSpuriousEvent,
  kEagerArming,
  kAttachFailure,
  kMadLoss,
  kMadDelay,
  kMadDuplicate,
  kNoBroadcastGroup,
  kGroupTooFast,
  kNoMlids,
  kEnd,
};

inline constexpr size_t kFaultCount = raw(Fault::kEnd);

// A chance is in parts per million, and a time in microseconds.
enum class FaultUnit : uint8_t { kChance, kTime, kSwitch };
inline constexpr uint32_t kCertain = 1'000'000;
inline constexpr Duration kLongestFaultTime = 10s;

struct FaultInfo {
  Fault fault;
  // The word that `ipoibctl fabric` knows it by.
  std::string_view name;
  FaultUnit unit;
  std::string_view effect;
};

// In the order of Fault.
extern const std::array<FaultInfo, kFaultCount> kFaults;

// Part of the Subnet, and so of shared memory.
struct FaultSettings {
  std::array<std::atomic<uint32_t>, kFaultCount> levels;
  // How often each has struck, on all ports together.
  std::array<std::atomic<uint64_t>, kFaultCount> strikes;
  std::atomic<uint32_t> changes;

  void set(Fault fault, uint32_t level);
  void clear();
  // For a switch. Counts a strike if it is on.
  bool take(Fault fault);
};

// Decides when faults strike, for one thread. A fault that is off costs one comparison.
class FaultInjector {
 public:
  FaultInjector(FaultSettings& settings, uint64_t seed);

  // Takes up the settings if they have changed.
  void refresh();

  bool is_on(Fault fault) const { return levels_[raw(fault)] != 0; }
  // For a chance or a switch.
  bool strikes(Fault fault) { return is_on(fault) && roll(fault); }
  // The whole of a fault's time, and a random part of it.
  Duration time(Fault fault);
  Duration time_up_to(Fault fault);
  bool one_in(unsigned odds) { return random_.next() % odds == 0; }

 private:
  bool roll(Fault fault);

  FaultSettings& settings_;
  Random random_;
  std::optional<uint32_t> changes_seen_;
  std::array<uint32_t, kFaultCount> levels_{};
};

}  // namespace ipoib::soft
