// Turns the host's Ethernet frames into IPoIB packets, in place.
#pragma once

#include "netif/host_port.h"
#include "netif/neighbour_table.h"

namespace ipoib {

// Longer neighbour discovery messages are malformed: they must fit a datagram (RFC 6980).
inline constexpr size_t kLongestNd = kLargestDatagramMtu;

class Outbound {
 public:
  Outbound(const Endpoints& endpoints, const NeighbourTable& neighbours, HostPort& host)
      : endpoints_(endpoints), neighbours_(neighbours), host_(host) {}

  // Afterwards the packet starts with its IPoIB header, and its notes name its endpoint and its
  // next hop. Returns why it must be dropped, if it must.
  std::optional<Drop> translate(Packet& packet) const;

 private:
  // Each is false for a malformed packet.
  bool translate_arp(Packet& packet, const Endpoint& from) const;
  bool translate_ip(Packet& packet, EtherType type, const Endpoint& from) const;
  bool translate_nd(Packet& packet, const Endpoint& from) const;
  std::optional<LinkAddress> address_of(const Mac& mac, const Endpoint& from) const;

  const Endpoints& endpoints_;
  const NeighbourTable& neighbours_;
  HostPort& host_;
};

// A translated packet, from its ARP or IP header on.
inline MutableBytes payload_of(const Packet& packet) {
  return packet.bytes().subspan(kIpoibHeaderSize);
}

}  // namespace ipoib
