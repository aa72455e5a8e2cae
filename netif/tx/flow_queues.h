// The packets that wait for one next hop, in a queue for each flow.
#pragma once

#include <memory_resource>
#include <unordered_map>

#include "datapath/base/hash.h"
#include "datapath/packet.h"
#include "netif/host/steering_table.h"
#include "netif/tx/round_robin.h"

namespace ipoib {

inline size_t cost_of(const Packet& packet) { return cost_of(packet.bytes().size()); }

struct Flow {
  // A round of GSO packets is long, and a flow that sends a few short ones in it is still sparse.
  static constexpr size_t kSparseCost = size_t{8} * 1024;

  bool is_empty() const { return packets.empty(); }
  bool is_sparse() const { return is_empty() && passed < kSparseCost; }

  PacketList packets;
  size_t cost = 0;
  // The cost of its packets that waited for no turn, since it joined the round.
  size_t passed = 0;
  uint32_t hash = 0;
  Turn<Flow> turn;
};

// A next hop's part. FlowQueues makes every change to it.
struct Backlog {
  size_t packets = 0;
  size_t large_packets = 0;
  size_t bytes = 0;
  // They need no connection, and so go before the flows, which may be waiting for one.
  Flow arp_and_nd;
  RoundRobin<Flow> flows;
  // The longest queue, as of the last packet that was added. Null once that has run empty.
  Flow* longest = nullptr;
};

class FlowQueues {
 public:
  // Above this many flows, one that runs empty is forgotten at once and not after a round. So there
  // are never more than this and the number of buffers.
  static constexpr size_t kMaxEmptyFlows = 1024;

  FlowQueues() {
    flows_.reserve(kMaxEmptyFlows + PacketPool::kLargeCount + PacketPool::kSmallCount);
  }

  // Null unless the packet's flow has been in a queue during this round.
  Flow* find(Backlog& backlog, const PacketMeta& meta);

  // `flow` is what find() returned.
  Flow& push(Backlog& backlog, Flow* flow, Packet packet);
  static Packet pop(Backlog& backlog, Flow& flow);
  // For a packet that was sent at once.
  void note_passed(Backlog& backlog, Flow* flow, const Packet& packet);

  // The flow whose turn it is, or null.
  Flow* current(Backlog& backlog);
  // Call it after popping from that flow.
  void end_visit(Backlog& backlog, Flow& flow);

 private:
  struct Key {
    const Backlog* backlog;
    uint32_t flow;

    uint64_t hash() const { return flow ^ reinterpret_cast<uintptr_t>(backlog) >> 4U; }
    bool operator==(const Key&) const = default;
  };

  Flow& add(Backlog& backlog, uint32_t hash);
  void forget(Backlog& backlog, const Flow& flow) { flows_.erase({&backlog, flow.hash}); }

  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::unordered_map<Key, Flow, MemberHash> flows_{&memory_};
};

}  // namespace ipoib
