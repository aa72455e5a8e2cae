// DHCP between Ethernet's form and InfiniBand's (RFC 4390), for clients and servers on the host's
// side. On InfiniBand a message has no room for a hardware address: the client identifier names the
// client, and replies are broadcast until it has an address.
#pragma once

#include <deque>

#include "datapath/wire/dhcp.h"

namespace ipoib {

class DhcpTranslator {
 public:
  // In each direction. Past this the oldest is forgotten, and its client will ask again.
  static constexpr size_t kMaxExchanges = 1024;

  // Both are true if they have edited the message, which must then be sealed. A renewal that is
  // only routed over the link is not: its server knows the client by the form of the client's own
  // link.
  //
  // This one may make the message longer, and may change where it is sent.
  bool to_fabric(DhcpMessage& message, const Mac& source, Mac& next_hop);
  // `is_from_router` is set if its sender on the fabric does not have its source address.
  bool to_host(DhcpMessage& message, bool is_from_router);

 private:
  // What a request looked like before we changed it, so that its replies can match it.
  struct Exchange {
    uint32_t transaction = 0;
    Mac client{};
    uint64_t id_hash = 0;
    DhcpHardware hardware{};
    bool asked_for_broadcast = false;
    bool had_id = true;
  };
  // The newest is first.
  using Exchanges = std::deque<Exchange>;

  static void remember(Exchanges& exchanges, const Exchange& exchange);
  static bool knows(const Exchanges& exchanges, const Mac& client);
  void send_request(DhcpMessage& request, const Mac& client);
  bool deliver_reply(DhcpMessage& reply) const;
  void deliver_request(DhcpMessage& request, const Mac& client);
  bool send_reply(DhcpMessage& reply, const Mac& client, Mac& next_hop) const;

  // Apart, so that a flood from the fabric costs our clients nothing.
  Exchanges of_our_clients_;
  Exchanges of_our_servers_;
};

// RFC 4361's form, made from the MAC alone. So it outlives a restart, and follows a guest that
// moves.
std::array<uint8_t, DhcpMessage::kLongestNewId> client_id_for(const Mac& mac);
// The MAC that our servers see: the client's own if its identifier holds one, or else a fixed hash.
Mac client_mac_for(Bytes client_id);

}  // namespace ipoib
