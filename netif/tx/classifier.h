// Turns the host's Ethernet frames into IPoIB packets, in place. It learns of guests, and of their
// addresses and groups, from what it translates.
#pragma once

#include "datapath/wire/arp.h"
#include "netif/bridge/bridge.h"
#include "netif/neighbour/prober.h"

namespace ipoib {

// Longer neighbour discovery messages are malformed: they must fit a datagram (RFC 6980).
inline constexpr size_t kLongestNd = kLargestDatagramMtu;

class Outbound {
 public:
  enum class Origin { kHost, kLink };
  enum class Fate {
    // It starts with its IPoIB header, and its notes name its endpoint and its next hop.
    kTranslated,
    // It is still an Ethernet frame, whose guest has no queue pair yet.
    kTooEarly,
    // It was dropped, or was meant for the link itself. Either is counted.
    kEnded,
  };

  Outbound(const ControlPlane& control, Endpoints& endpoints, const NeighbourTable& neighbours,
           HostAddresses& host_addresses, Prober& prober, Bridge& bridge, HostPort& host)
      : control_(control),
        counters_(control.port().counters),
        endpoints_(endpoints),
        neighbours_(neighbours),
        host_addresses_(host_addresses),
        prober_(prober),
        bridge_(bridge),
        host_(host) {}

  Fate translate(Packet& packet, Origin origin, TimePoint now);

  using RawHeader = std::array<uint8_t, EthernetHeader::kSize>;
  // The last of `translated` has just come from the host, under `header`. Moves over the frames
  // after it for as long as they are plain TCP or UDP from the same source to the same MAC, since
  // translate() would learn nothing from them.
  static void translate_followers(const RawHeader& header, PacketList& frames,
                                  PacketList& translated);

 private:
  struct Frame {
    // With no constructor, GCC would clear all of both messages for every packet.
    explicit Frame(Packet& whole);

    Packet& packet;
    EthernetHeader ethernet;
    std::optional<EthernetArp> arp;
    std::optional<NdMessage<Mac>> nd;

    MutableBytes payload() const { return packet.bytes().subspan(EthernetHeader::kSize); }
    const Mac& speaker() const;
  };

  static bool parse(Frame& frame);
  Fate drop(Drop reason);
  Fate drop_foreign(const EthernetHeader& ethernet, TimePoint now);
  Endpoint* admit(const Mac& mac, Drop& refusal, TimePoint now);
  void take_for_link(const Frame& frame, Endpoint& from, TimePoint now);
  void note_answer(Endpoint& from, const IpAddress& address, bool is_router, TimePoint now);
  void study(const Frame& frame, Endpoint& from, TimePoint now);
  void translate_arp(Packet& packet, const EthernetArp& arp, const Endpoint& from) const;
  void translate_nd(Packet& packet, const NdMessage<Mac>& message, const Endpoint& from) const;
  void translate_dhcp(Packet& packet, const Mac& source);
  std::optional<LinkAddress> address_of(const Mac& mac) const;

  const ControlPlane& control_;
  Counters& counters_;
  Endpoints& endpoints_;
  const NeighbourTable& neighbours_;
  HostAddresses& host_addresses_;
  Prober& prober_;
  Bridge& bridge_;
  HostPort& host_;
};

// A translated packet, from its ARP or IP header on.
inline MutableBytes payload_of(const Packet& packet) {
  return packet.bytes().subspan(kIpoibHeaderSize);
}

}  // namespace ipoib
