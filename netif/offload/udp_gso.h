// Splits a UDP GSO packet, as a program sends with UDP_SEGMENT, into a frame for each datagram.
// Unlike TCP's segments they are copied, since each may yet be fragmented or found too big.
// So are a tunnel's datagrams, and its TCP segments if their headers are unusually long.
#pragma once

#include "datapath/counters.h"
#include "netif/offload/tunnel_gso.h"

namespace ipoib {

class UdpGso {
 public:
  static bool is_gso(const Offload& offload) {
    return offload.segment_size != 0 &&
           (offload.checksum_offset == udp::kChecksumAt ||
            (offload.is_tunnel_gso() && offload.checksum_start > kLatestInnerTcp));
  }

  UdpGso(PacketPool& pool, Counters& counters) : pool_(pool), counters_(counters) {}

  // The first of `frames` is a GSO packet. Appends its next datagrams, `limit` at most and as many
  // as there are buffers for, and takes it from `frames` after the last. Drops a malformed one.
  // False if it could do nothing.
  bool split_first(PacketList& frames, PacketList& datagrams, size_t limit);

 private:
  PacketPool& pool_;
  Counters& counters_;
  // How many datagrams of that packet have been made.
  size_t made_ = 0;
};

}  // namespace ipoib
