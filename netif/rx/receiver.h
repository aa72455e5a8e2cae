// The receive path. It writes an Ethernet header before each IPoIB packet, in place, and gives the
// batch to the host through GRO. ARP, ND, DHCP and CM messages are punted to the Interface.
#pragma once

#include "datapath/base/ring.h"
#include "netif/message/queue_context.h"
#include "netif/offload/gro.h"
#include "netif/rx/spreader.h"

namespace ipoib {

class Receiver {
 public:
  explicit Receiver(const QueueContext& queue) : queue_(queue), gro_(queue.counters) {}

  // Takes one batch from the receive CQ, and one of what the home queue has spread to this one.
  // True if either held anything.
  bool poll(TimePoint now);
  // Whether the last poll() has given the host all that had arrived.
  bool is_drained() const { return is_drained_; }
  // If so, the CQ is left alone until they have caught up.
  bool awaits_other_queues() {
    return fences_.empty() ? !spreader_.has_room_for_batch() : !spreader_.has_all_been_delivered();
  }
  // Writes one frame that the Interface has translated or made.
  void deliver(const FrameForHost& message, MutableBytes frame);

 private:
  // A fence is passed on once the host has all that came before it.
  struct Fence {
    RxSource source;
    std::array<uint8_t, EthernetHeader::kSize + kMadSize> frame;
  };

  bool poll_adapter(TimePoint now);
  bool poll_spread();
  bool pass_on_fences();

  // Each returns why the packet must be dropped, if it must.
  std::optional<Drop> handle(const RxPacket& rx);
  std::optional<Drop> handle_cm(const RxPacket& rx, Bytes frame);
  std::optional<Drop> punt(const RxSource& source, Bytes frame);
  std::optional<Drop> deliver_oversized(const RxSource& source, MutableBytes frame,
                                        const IpHeader& ip);

  bool segment_for_host(Bytes frame, const IpHeader& ip, size_t mtu);
  size_t mtu_for(const CachedEndpoint& endpoint, bool is_to_group) const {
    return is_to_group ? queue_.view.link().smallest_mtu : endpoint.mtu;
  }
  void flush() { queue_.host.deliver(gro_.finish(), queue_.counters); }
  bool is_own_echo(const RxPacket& rx) const;
  const Mac& sender_of(const RxPacket& rx);
  void count(const RxPacket& rx);

  QueueContext queue_;
  GroTable gro_;
  // Each ring has one writer.
  const bool may_spread_ =
      queue_.all_rings.size() > 1 && queue_.index == kHomeQueue && !queue_.host.has_rss();
  Spreader spreader_{queue_};
  // Those of one batch.
  Ring<Fence> fences_{Datapath::kReceiveBudget};
  // Most packets come from the same sender as the one before. It lasts until the batch ends.
  const RxPacket* last_rx_ = nullptr;
  Mac last_sender_;
  uint16_t spare_fragment_id_ = 0;
  bool is_drained_ = false;
};

}  // namespace ipoib
