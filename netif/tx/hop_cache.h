// A queue's next hops. Each holds the Interface's last answer as a value, and owns its address
// handle. A miss asks the Interface, and the packet waits with its hop meanwhile.
#pragma once

#include <memory_resource>

#include "netif/message/queue_context.h"
#include "netif/tx/flow_queues.h"

namespace ipoib {

// What every packet reads comes first.
struct Hop {
  enum class Transport : uint8_t { kNone, kUd, kRc };

  // What has become of the packets that were meant for it.
  struct Totals {
    uint64_t frames = 0;
    uint64_t bytes = 0;
    uint64_t drops = 0;
    uint64_t marks = 0;
    // Of all those frames together.
    Duration delay{};

    Totals& operator+=(const Totals& other) {
      frames += other.frames;
      bytes += other.bytes;
      drops += other.drops;
      marks += other.marks;
      delay += other.delay;
      return *this;
    }
  };

  bool is_empty() const { return backlog.packets == 0; }

  // kNever while the Interface has yet to answer.
  TimePoint ask_at = kAtOnce;
  // Both are set by HopCache::prepare(). A UD send queue lasts as long as the link.
  SendQueue* datagrams = nullptr;
  DatagramTarget target{};
  // What its data last went by, and how many packets that send queue had then been given. The other
  // transport waits for those, or it could overtake them.
  Transport transport = Transport::kNone;
  bool has_sent_fence = false;
  uint64_t transport_end = 0;
  TimePoint sent_at{};
  // A hop that the scheduler lists is never evicted.
  Turn<Hop> turn;
  Totals totals;

  ResolvedHop resolved{};
  std::unique_ptr<AddressHandle> address_handle;
  // For ConnectionTable::connect().
  uint32_t connection_id = 0;
  // Until then a lost connection is expected back. kNever while there is one.
  TimePoint misses_connection_until{};

  Backlog backlog;
  // When the backlog began or last moved, and RecentFlows::mark() when it began.
  TimePoint progress_at{};
  uint64_t waiting_since_mark = 0;
  // A moving average of the time that packets spend in it.
  Duration mean_wait{};
};

class HopCache {
 public:
  // At the limit, those with nothing waiting are evicted.
  static constexpr size_t kMaxHops = 8192;

  HopCache(const QueueContext& queue, Adapter& adapter) : queue_(queue), adapter_(adapter) {}

  Hop& hop_of(const Packet& packet) {
    const PacketMeta& meta = packet.meta();
    const bool follows = last_ != nullptr && last_->first.mac == meta.next_hop &&
                         last_->first.endpoint == meta.endpoint;
    return follows ? last_->second : find_or_add(NextHop::of(meta, packet.bytes()));
  }

  // `hop` is the packet's.
  const ResolvedHop& resolve(const Packet& packet, Hop& hop, TimePoint now) {
    if (now >= hop.ask_at) ask(packet, hop);
    return hop.resolved;
  }

  // Readies a hop on the fabric for datagrams. False if it is not ready, or has become unreachable.
  bool prepare(Qpn endpoint, Hop& hop);
  // No datagram may be posted before the UD queue pairs have their keys.
  void note_keys() { has_keys_ = true; }

  Hop& apply(const HopAnswer& answer, TimePoint now);
  void apply(const HopInvalid& invalid);

  const auto& entries() const { return hops_; }

 private:
  Hop& find_or_add(const NextHop& key);
  void ask(const Packet& packet, Hop& hop);
  void release_address_handle(Hop& hop);

  QueueContext queue_;
  Adapter& adapter_;
  bool has_keys_ = false;
  // Keeps the entries in a few pages. Strewn over the heap, each would cost a TLB miss.
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::unordered_map<NextHop, Hop, MemberHash> hops_{&memory_};
  // The entry that was found last, if a MAC alone names it. Most packets follow the one before.
  std::pair<const NextHop, Hop>* last_ = nullptr;
};

}  // namespace ipoib
