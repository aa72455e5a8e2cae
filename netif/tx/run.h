// A run is packets in a row that have one next hop. All but its first skip the search for that.
#pragma once

#include "netif/message/next_hop.h"

namespace ipoib {

class Run {
 public:
  // `addressed` is the MAC that its first packet had before any alias was followed.
  Run(const Packet& first, const Mac& addressed)
      : addressed_(addressed),
        next_hop_(first.meta().next_hop),
        endpoint_(first.meta().endpoint),
        is_open_(!first.meta().is_arp_or_nd),
        goes_by_ip_(is_open_ && !(next_hop_ == addressed && NextHop::is_named_by(addressed))),
        destination_(goes_by_ip_ ? destination_of(first.meta(), first.bytes()) : IpAddress()) {}

  // A packet that belongs gets the run's next hop.
  bool take(PacketMeta& meta, Bytes packet) const {
    if (!is_open_ || meta.next_hop != addressed_ || meta.endpoint != endpoint_ || meta.is_arp_or_nd)
      return false;
    if (!goes_by_ip_) return true;
    if (!destination_.has_bytes(meta.ip->destination_bytes(packet.subspan(kIpoibHeaderSize))))
      return false;
    meta.next_hop = next_hop_;
    return true;
  }

 private:
  Mac addressed_;
  Mac next_hop_;
  Qpn endpoint_;
  bool is_open_;
  bool goes_by_ip_;
  IpAddress destination_;
};

}  // namespace ipoib
