// The state that a soft adapter shares with its queues: registered memory, address handles, the
// queue pairs by number, and pending events.
#pragma once

#include <unordered_map>
#include <vector>

#include "datapath/base/ring.h"
#include "datapath/hca/soft/pkey_table.h"
#include "datapath/hca/soft/switch.h"
#include "datapath/hca/soft/wire.h"

namespace ipoib::soft {

class SoftCompletionQueue;
class SoftQueuePair;

inline constexpr uint32_t kMaxQueuePairs = 4096;
inline constexpr uint32_t kMaxQueueDepth = 32768;
inline constexpr uint32_t kMaxCompletionQueueDepth = (1U << 22U) - 1;
inline constexpr size_t kLargestMessage = kLargestFrame - sizeof(FrameHeader);

enum class ReceiveOrder { kOldestFirst, kNewestFirst };

// Where the driver must not count on how an adapter behaves.
struct DeviceProfile {
  // Whether arming a CQ that already holds entries raises an event.
  bool event_for_queued_entries = false;
  // Which buffer a shared receive queue fills next. The soft adapter writes with the processor,
  // whose cache still holds the newest.
  ReceiveOrder shared_receives = ReceiveOrder::kNewestFirst;
};

struct Device {
  Device(Medium& seat_medium, DeviceProfile chosen);

  uint32_t next_handle() { return ++handles_issued; }
  // Where the entry starts. Null unless it lies within the region that its key names.
  uint8_t* resolve(const ibv_sge& entry) const;
  // Null once the address handle is destroyed.
  const AddressVector* find_path(uint32_t handle) const {
    const auto found = address_handles.find(handle);
    return found != address_handles.end() ? &found->second : nullptr;
  }
  SoftQueuePair* find(Qpn qpn) const;
  Qpn free_qpn();
  // Whether an address handle or a connection may have it.
  bool accepts(const AddressVector& path) const;
  // Past the queue's limit, events are lost.
  void raise(ibv_event_type type, Qpn qpn = {});

  struct Region {
    uint32_t lkey;
    MutableBytes memory;
  };

  Medium& medium;
  Discards& discards;
  DeviceProfile profile;
  Switch fabric_switch;
  Wire wire;
  FaultInjector faults;
  TimePoint now{};
  uint16_t deepest_datagram_ring = 0;

  PkeyTable pkeys{medium};
  std::vector<SoftCompletionQueue*> completion_queues;
  std::vector<Region> regions;
  std::unordered_map<uint32_t, AddressVector> address_handles;
  std::unordered_map<Qpn, SoftQueuePair*> queue_pairs;
  std::unordered_multimap<Gid, SoftQueuePair*, MemberHash> attachments;
  // Those with a send in progress or an acknowledgement to give.
  std::vector<SoftQueuePair*> busy;

  // Where a queue pair lines up what it is about to send.
  std::array<Message, kLongestTrain> outgoing;
  // What the completions of one frame's messages share. GCC would put a local one together anew for
  // each, and the processor stalls on a copy of that.
  ibv_wc incoming{};

  Ring<AdapterEvent> events{size_t{2} * kMaxQueuePairs};
  unsigned completion_events = 0;
  uint32_t handles_issued = 0;
  uint32_t qpns_issued;
};

inline uint8_t* Device::resolve(const ibv_sge& entry) const {
  for (const Region& region : regions) {
    if (region.lkey != entry.lkey) continue;
    // An address below the region wraps to a huge offset.
    const uint64_t offset = entry.addr - reinterpret_cast<uintptr_t>(region.memory.data());
    if (offset > region.memory.size() || entry.length > region.memory.size() - offset) break;
    return region.memory.data() + offset;
  }
  return nullptr;
}

}  // namespace ipoib::soft
