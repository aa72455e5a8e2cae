// What an mbuf's flags leave for us to do: checksums and TSO, also inside a tunnel.
#pragma once

#include <rte_mbuf_core.h>

#include "datapath/counters.h"
#include "datapath/packet.h"

namespace ipoib::dpdk {

// A frame that has one of these is dropped, since it would leave unfinished or unprotected.
inline constexpr uint64_t kRefusedFlags = RTE_MBUF_F_TX_VLAN | RTE_MBUF_F_TX_QINQ |
                                          RTE_MBUF_F_TX_MACSEC | RTE_MBUF_F_TX_SEC_OFFLOAD |
                                          RTE_MBUF_F_TX_UDP_SEG;
inline constexpr uint64_t kTunnelFlags = RTE_MBUF_F_TX_TUNNEL_MASK | RTE_MBUF_F_TX_OUTER_IPV4 |
                                         RTE_MBUF_F_TX_OUTER_IPV6 | RTE_MBUF_F_TX_OUTER_IP_CKSUM |
                                         RTE_MBUF_F_TX_OUTER_UDP_CKSUM;

// A program asks with transmit flags. A virtio port reports open checksums with receive flags.
inline bool has_offload(const rte_mbuf& mbuf) {
  constexpr uint64_t kFlags = kRefusedFlags | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_L4_MASK |
                              RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_OUTER_IP_CKSUM |
                              RTE_MBUF_F_TX_OUTER_UDP_CKSUM | RTE_MBUF_F_RX_LRO;
  return (mbuf.ol_flags & kFlags) != 0 ||
         (mbuf.ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_NONE;
}

// As far as the flags alone show.
bool is_refused(const rte_mbuf& mbuf);

// `frame` has the mbuf's bytes. Finishes what the link would not, and notes the rest in the frame's
// Offload. Returns why the frame must be dropped, if it must.
std::optional<Drop> take_offload(const rte_mbuf& mbuf, const Packet& frame);

}  // namespace ipoib::dpdk
