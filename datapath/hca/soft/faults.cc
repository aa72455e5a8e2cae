#include "datapath/hca/soft/faults.h"

#include <utility>

namespace ipoib::soft {

using enum Fault;
using enum FaultUnit;

constexpr std::array<FaultInfo, kFaultCount> kFaults = {{
    {kLoss, "loss", kChance, "a frame is lost on the wire"},
    {kDelay, "delay", kTime, "every frame takes this long"},
    {kReorder, "reorder", kChance, "a frame is held for 1 ms, while later ones pass"},
    {kPostFailure, "post-failure", kChance, "the adapter refuses a send"},
    {kReceivePostFailure, "receive-post-failure", kChance, "the adapter refuses a receive buffer"},
    {kSendError, "send-error", kChance, "a send fails, and takes its queue pair to SQE or ERR"},
    {kNotReady, "rnr", kChance, "a message finds no receive buffer"},
    {kLateCompletion, "late-completion", kTime, "a completion is up to this late"},
    {kLostCompletion, "lost-completion", kChance, "a send's completion never comes"},
    {kSpuriousEvent, "spurious-event", kChance, "arming a CQ raises an event for nothing"},
    {kEagerArming, "eager-arming", kSwitch, "arming a CQ that holds entries raises an event"},
    {kAttachFailure, "attach-failure", kChance, "the adapter refuses to attach a group"},
    {kMadLoss, "mad-loss", kChance, "an SA or CM message on QP1 is lost"},
    {kMadDelay, "mad-delay", kTime, "an SA or CM message on QP1 is up to this late"},
    {kMadDuplicate, "mad-duplicate", kChance, "an SA or CM message on QP1 comes twice"},
    {kNoBroadcastGroup, "no-broadcast-group", kSwitch, "no partition has a broadcast group"},
    {kGroupTooFast, "group-too-fast", kSwitch, "broadcast groups are faster than the ports"},
    {kNoMlids, "no-mlids", kSwitch, "the SA has no multicast LID for a new group"},
}};

static_assert([] {
  size_t index = 0;
  return std::ranges::all_of(kFaults, [&](const auto& info) { return raw(info.fault) == index++; });
}());

void FaultSettings::set(Fault fault, uint32_t level) {
  levels[raw(fault)] = level;
  ++changes;
}

void FaultSettings::clear() {
  for (const FaultInfo& info : kFaults) set(info.fault, 0);
}

bool FaultSettings::take(Fault fault) {
  if (levels[raw(fault)] == 0) return false;
  ++strikes[raw(fault)];
  return true;
}

FaultInjector::FaultInjector(FaultSettings& settings, uint64_t seed)
    : settings_(settings), random_(seed) {
  refresh();
}

void FaultInjector::refresh() {
  const uint32_t changes = settings_.changes;
  if (std::exchange(changes_seen_, changes) == changes) return;
  std::ranges::copy(settings_.levels, levels_.begin());
}

bool FaultInjector::roll(Fault fault) {
  if (kFaults[raw(fault)].unit == kChance && random_.next() % kCertain >= levels_[raw(fault)]) {
    return false;
  }
  ++settings_.strikes[raw(fault)];
  return true;
}

Duration FaultInjector::time(Fault fault) {
  if (!is_on(fault)) return {};
  ++settings_.strikes[raw(fault)];
  return std::min<Duration>(std::chrono::microseconds(levels_[raw(fault)]), kLongestFaultTime);
}

Duration FaultInjector::time_up_to(Fault fault) {
  const Duration longest = time(fault);
  return longest == 0s ? longest : Duration(random_.next() % longest.count() + 1);
}

}  // namespace ipoib::soft
