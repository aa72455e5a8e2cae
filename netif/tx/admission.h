// The one place that decides whether a packet may join its next hop's backlog.
//
// Past a next hop's share of the buffers, the packet holds up the input that it came by. That loses
// nothing, and in the end makes its sender wait. But the packets behind it wait too, so if some may
// be for other destinations, the hold is brief and the next hop then sheds its own excess.
#pragma once

#include "netif/tx/flow_queues.h"

namespace ipoib {

inline constexpr size_t kSharePackets = 512;
inline constexpr size_t kShareLargePackets = 32;
// A destination that makes no progress for this long is stalled, and holds up nothing.
inline constexpr Duration kPatience = 100ms;

// Whether so many packets are less than that many quarters of a share.
constexpr bool is_within_share(size_t packets, size_t large_packets, size_t quarters = 4) {
  return 4 * packets < quarters * kSharePackets &&
         4 * large_packets < quarters * kShareLargePackets;
}

// For one input: a ring of the host's, or the packets from another thread.
class Admission {
 public:
  // How long others may be held up, in all, since the input was last empty.
  static constexpr Duration kLongestHold = 10ms;
  // An input that has had one destination for this long has nobody to be fair to.
  static constexpr Duration kMemory = 60s;

  enum class Verdict {
    kAccept,
    // Offer the packet again later, and until then none that came after it.
    kHold,
    // Drop the oldest packet of the next hop's longest queue, and accept this one.
    kDisplace,
    kShed,
  };

  struct Request {
    const Backlog& backlog;
    // Null if the packet's flow is new to the backlog.
    const Flow* flow;
    // It came by a bulk ring, which leaves half of the share to the flows that did not.
    bool is_bulk;
    // That ring has flows for no other peer.
    bool is_own_ring;
    // Its flow has a bulk ring, so the input will soon be rid of it, if this is not that ring.
    bool has_moved;
    // How long the next hop has lately kept its packets waiting.
    Duration lag;
  };

  // For each packet of the host's own traffic. `destination` is only compared.
  void note_packet(const void* destination, TimePoint now) {
    if (last_destination_ != nullptr && last_destination_ != destination) shared_at_ = last_at_;
    last_destination_ = destination;
    last_at_ = now;
  }
  void note_empty() { held_for_ = {}; }

  // is_stalled() is about the packet's next hop, and is called only when its share is full.
  template <typename IsStalled>
  Verdict admit(const Request& request, IsStalled is_stalled, TimePoint now) {
    const Backlog& backlog = request.backlog;
    const auto is_within = [&](size_t quarters) {
      return is_within_share(backlog.packets, backlog.large_packets, quarters);
    };
    const bool is_sparse = request.flow == nullptr || request.flow->is_empty();
    Verdict verdict = Verdict::kAccept;
    if (!is_within(request.is_bulk ? 2 : is_sparse ? 5 : 4)) {
      if (!is_stalled() && hold(may_hold_longer(request, now), now)) return Verdict::kHold;
      if (!is_within(4)) {
        const bool has_longer = backlog.longest != nullptr &&
                                backlog.longest->cost > (is_sparse ? 0 : request.flow->cost);
        verdict = has_longer && is_within(6) ? Verdict::kDisplace : Verdict::kShed;
      }
    }
    end_hold(now);
    return verdict;
  }

  // The same limit, for when it is the Interface that is behind. False once it has been reached.
  bool hold_for_interface(TimePoint now) {
    note_packet(this, now);
    return hold(false, now);
  }
  void end_hold(TimePoint now) {
    if (is_held()) held_for_ += now - std::exchange(held_since_, kNever);
  }
  bool is_held() const { return held_since_ != kNever; }

 private:
  // A peer that is only a little slower than its senders is no reason to drop.
  bool may_hold_longer(const Request& request, TimePoint now) const {
    if (request.is_own_ring) return true;
    if (request.has_moved) return request.lag < kPatience;
    return request.lag < kLongestHold && now >= shared_at_ + kPatience;
  }

  bool hold(bool may_hold_longer, TimePoint now) {
    end_hold(now);
    const bool is_shared = shared_at_ != TimePoint{} && now < shared_at_ + kMemory;
    if (is_shared && held_for_ >= kLongestHold && !may_hold_longer) return false;
    held_since_ = now;
    return true;
  }

  const void* last_destination_ = nullptr;
  TimePoint last_at_{};
  // When a packet last came for any other.
  TimePoint shared_at_{};
  TimePoint held_since_ = kNever;
  Duration held_for_{};
};

}  // namespace ipoib
