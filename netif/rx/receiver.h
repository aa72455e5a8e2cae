// Turns IPoIB packets into Ethernet frames, in place, and hands them to the host. It learns
// neighbours from the ARP and neighbour discovery that it translates.
#pragma once

#include "netif/offload/gro.h"
#include "netif/rx/mtu_guard.h"

namespace ipoib {

class Inbound {
 public:
  Inbound(ControlPlane& control, const Endpoints& endpoints, NeighbourTable& neighbours,
          Announcer& announcer, Bridge& bridge, Transmitter& transmitter, Teamwork& teamwork,
          HostPort& host);

  void set_host(const HostState& host) {
    coalesces_ = host.takes_offloads;
    coalescer_.set_policy(host.gro);
  }

  // Takes one batch from the receive CQ. True if it held anything.
  bool poll(bool has_carrier, TimePoint now);
  // Delivers a packet that a further queue has received, and counted.
  void take_over(const RxPacket& arrival, TimePoint now);

 private:
  struct Frame {
    const RxPacket& arrival;
    const Endpoint& endpoint;
    EthernetHeader ethernet;
    // From the ARP or IP header on.
    MutableBytes payload;
    std::optional<IpHeader> ip{};
  };

  // Each returns why the packet must be dropped, if it must.
  std::optional<Drop> take(const RxPacket& arrival, bool has_carrier, TimePoint now);
  std::optional<Drop> translate(const RxPacket& arrival, const Endpoint& endpoint, EtherType type,
                                TimePoint now);
  std::optional<Drop> take_cm_message(const RxPacket& arrival, TimePoint now);
  std::optional<Drop> translate_arp(Frame& frame, TimePoint now);
  std::optional<Drop> translate_ip(Frame& frame, TimePoint now);
  std::optional<Drop> translate_nd(Frame& frame, TimePoint now);

  std::optional<Drop> deliver_oversized(const Frame& frame, MutableBytes whole, size_t mtu,
                                        TimePoint now);
  void answer_hello(const Gid& port, const Mac& peer);
  void translate_dhcp(const Frame& frame);

  bool is_own_echo(const RxPacket& arrival) const;
  const Mac& sender_of(const RxPacket& arrival);
  Mac look_up_sender(const RxPacket& arrival) const;
  void count(const RxPacket& arrival);

  ControlPlane& control_;
  Datapath& datapath_;
  Counters& counters_;
  const Endpoints& endpoints_;
  NeighbourTable& neighbours_;
  Announcer& announcer_;
  Bridge& bridge_;
  Teamwork& teamwork_;
  HostPort& host_;
  MtuGuard mtu_guard_;
  GroTable coalescer_;
  bool coalesces_ = true;
  // Most packets come from the same sender as the one before. It lasts until the batch ends, or
  // until ARP or ND may have taught us better.
  struct {
    const RxPacket* arrival = nullptr;
    Mac mac;
  } last_sender_;
};

}  // namespace ipoib
