// Where a packet goes next: the question that a queue asks, and the Interface's answer.
#pragma once

#include "datapath/counters.h"
#include "datapath/packet.h"
#include "datapath/wire/arp.h"
#include "datapath/wire/membership.h"
#include "datapath/wire/sa_messages.h"
#include "netif/host/synthetic_macs.h"

namespace ipoib {

// These three take a packet that starts with its IPoIB header.
inline MutableBytes payload_of(const Packet& packet) {
  return packet.bytes().subspan(kIpoibHeaderSize);
}

inline IpAddress destination_of(const PacketMeta& meta, Bytes packet) {
  const Bytes payload = packet.subspan(kIpoibHeaderSize);
  return meta.ip ? meta.ip->destination(payload) : IpoibArp::parse(payload)->target_ip;
}

// True unless it is ARP, ND, IGMP or MLD.
inline bool is_data(const PacketMeta& meta, Bytes packet) {
  return !meta.is_arp_or_nd && !(meta.next_hop.is_multicast() &&
                                 reports_membership(packet.subspan(kIpoibHeaderSize), *meta.ip));
}

struct NextHop {
  // The local end.
  Qpn endpoint{};
  Mac mac{};
  // Where the MAC says too little: for a group, and for kUnknownSenderMac. Broadcast is
  // 255.255.255.255.
  IpAddress ip{};

  // Whether a next hop with this MAC needs no `ip`.
  static bool is_named_by(const Mac& mac) {
    return !mac.is_multicast() && mac != kUnknownSenderMac;
  }

  static NextHop of(const PacketMeta& meta, Bytes packet) {
    if (is_named_by(meta.next_hop)) return {meta.endpoint, meta.next_hop};
    const IpAddress destination = destination_of(meta, packet);
    if (meta.next_hop == kUnknownSenderMac) return {meta.endpoint, meta.next_hop, destination};
    if (meta.ip && destination.is_multicast()) {
      return {meta.endpoint, multicast_mac(destination), destination};
    }
    return {meta.endpoint, kBroadcastMac, kIpv4Broadcast};
  }

  uint64_t hash() const { return mac.hash() ^ raw(endpoint) ^ load32(ip.bytes().last(4), 0); }
  bool operator==(const NextHop&) const = default;
};

struct HopRequest {
  NextHop hop{};
  // Of the packet that prompted it.
  IpAddress destination{};
  bool is_arp_or_nd = false;
  bool is_for_data = false;

  static HopRequest of(const PacketMeta& meta, Bytes packet) {
    return {NextHop::of(meta, packet), destination_of(meta, packet), meta.is_arp_or_nd,
            is_data(meta, packet)};
  }
};

struct ResolvedHop {
  // A queue that goes on using a hop asks again this often, which keeps its path or group alive.
  static constexpr Duration kLifetime = 1s;

  enum class Kind : uint8_t {
    // Packets wait.
    kPending,
    kUnreachable,
    // Send as though the host had addressed `mac`. So all that leads to one neighbour passes
    // through one next hop, and keeps its order.
    kAlias,
    // It is the endpoint with `mac`, on our own side of the link.
    kLocal,
    kFabric,
  };

  Kind kind = Kind::kPending;
  // What a packet is counted under if it is unreachable, or waits too long.
  Drop loss = Drop::kTxUnknownNeighbour;
  // Whether it stays in use while the queue asks again.
  bool is_stable = false;
  uint16_t datagram_mtu = 0;
  Duration lifetime = kLifetime;
  Mac mac{};

  // For kFabric. A group has the multicast QPN, and no path.
  AddressVector vector{};
  uint32_t qkey = 0;
  LinkAddress peer{};
  PathRecord path{};
};

}  // namespace ipoib
