// The receive path. It writes an Ethernet header before each IPoIB packet, in place, and gives the
// batch to the host through GRO. ARP, ND, DHCP and CM messages are punted to the Interface.
#pragma once

#include "netif/message/queue_context.h"
#include "netif/offload/gro.h"

namespace ipoib {

class Receiver {
 public:
  explicit Receiver(const QueueContext& queue) : queue_(queue), gro_(queue.counters) {}

  // Takes one batch from the receive CQ. True if it held anything.
  bool poll(TimePoint now);
  // Writes one frame that the Interface has translated or made.
  void deliver(const FrameForHost& message, MutableBytes frame);

 private:
  // Each returns why the packet must be dropped, if it must.
  std::optional<Drop> handle(const RxPacket& rx);
  std::optional<Drop> punt(const RxPacket& rx, Bytes frame);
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
  // Most packets come from the same sender as the one before. It lasts until the batch ends.
  const RxPacket* last_rx_ = nullptr;
  Mac last_sender_;
  uint16_t spare_fragment_id_ = 0;
};

}  // namespace ipoib
