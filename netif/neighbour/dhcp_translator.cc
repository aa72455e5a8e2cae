#include "netif/neighbour/dhcp_translator.h"

#include "netif/host/synthetic_macs.h"

namespace ipoib {

std::array<uint8_t, DhcpMessage::kLongestNewId> client_id_for(const Mac& mac) {
  constexpr uint8_t kIaidAndDuid = 0xff;
  constexpr uint32_t kDuidOfEthernetAddress = 0x0003'0001;
  std::array<uint8_t, DhcpMessage::kLongestNewId> id{kIaidAndDuid};
  store_bytes(id, 1, Bytes(mac.bytes).last(4));
  store32(id, 5, kDuidOfEthernetAddress);
  store_bytes(id, 9, mac.bytes);
  return id;
}

Mac client_mac_for(Bytes client_id) {
  if (client_id.size() > Mac::kSize) {
    const Mac mac = Mac::parse(client_id, client_id.size() - Mac::kSize);
    const bool is_bare_mac =
        client_id.size() == 1 + Mac::kSize && client_id[0] == DhcpHardware::kEthernet;
    if (!mac.is_multicast() && (is_bare_mac || std::ranges::equal(client_id, client_id_for(mac)))) {
      return mac;
    }
  }
  return dhcp_client_mac(client_id);
}

bool DhcpTranslator::to_fabric(DhcpMessage& message, const Mac& source, Mac& next_hop) {
  const auto client = message.hardware().mac();
  if (!client) return false;
  if (!message.is_request()) return send_reply(message, *client, next_hop);
  // A client may send under another MAC than its own, but no router passes on a broadcast.
  if (*client != source && !next_hop.is_multicast() && !knows(of_our_clients_, *client)) {
    return false;
  }
  send_request(message, *client);
  return true;
}

bool DhcpTranslator::to_host(DhcpMessage& message, bool is_from_router) {
  if (message.hardware().type != DhcpHardware::kInfiniBand) return false;
  if (!message.is_request()) return deliver_reply(message);
  if (message.client_id().empty()) return false;
  const Mac client = client_mac_for(message.client_id());
  if (is_from_router && !knows(of_our_servers_, client)) return false;
  deliver_request(message, client);
  return true;
}

bool DhcpTranslator::knows(const Exchanges& exchanges, const Mac& client) {
  return std::ranges::find(exchanges, client, &Exchange::client) != exchanges.end();
}

void DhcpTranslator::remember(Exchanges& exchanges, const Exchange& exchange) {
  std::erase_if(exchanges, [&](const Exchange& old) {
    return old.transaction == exchange.transaction && old.client == exchange.client;
  });
  if (exchanges.size() == kMaxExchanges) exchanges.pop_back();
  exchanges.push_front(exchange);
}

void DhcpTranslator::send_request(DhcpMessage& request, const Mac& client) {
  const bool had_id = !request.client_id().empty();
  if (!had_id) request.add_client_id(client_id_for(client));
  remember(of_our_clients_, {request.transaction(), client, hash_bytes(request.client_id()),
                             request.hardware(), request.asks_for_broadcast(), had_id});
  request.set_hardware({DhcpHardware::kInfiniBand});
  request.set_broadcast_flag(!request.client_has_address());
}

bool DhcpTranslator::deliver_reply(DhcpMessage& reply) const {
  // Not every server echoes the identifier (RFC 6842).
  const Bytes id = reply.client_id();
  const uint64_t id_hash = hash_bytes(id);
  const auto found = std::ranges::find_if(of_our_clients_, [&](const Exchange& exchange) {
    return exchange.transaction == reply.transaction() &&
           (id.empty() || exchange.id_hash == id_hash);
  });
  if (found == of_our_clients_.end()) return false;
  reply.set_hardware(found->hardware);
  reply.set_broadcast_flag(found->asked_for_broadcast);
  if (!found->had_id) reply.remove_client_id();
  return true;
}

void DhcpTranslator::deliver_request(DhcpMessage& request, const Mac& client) {
  remember(of_our_servers_, {.transaction = request.transaction(),
                             .client = client,
                             .hardware = request.hardware(),
                             .asked_for_broadcast = request.asks_for_broadcast()});
  request.set_hardware(DhcpHardware::of(client));
  // Or the server would put that MAC, which leads nowhere, into its ARP cache.
  if (!request.client_has_address()) request.set_broadcast_flag(true);
}

bool DhcpTranslator::send_reply(DhcpMessage& reply, const Mac& client, Mac& next_hop) const {
  const auto found = std::ranges::find_if(of_our_servers_, [&](const Exchange& exchange) {
    return exchange.transaction == reply.transaction() && exchange.client == client;
  });
  if (found == of_our_servers_.end()) return false;
  reply.set_hardware(found->hardware);
  reply.set_broadcast_flag(found->asked_for_broadcast);
  if (next_hop == client) {
    next_hop = kBroadcastMac;
    reply.send_to_everyone();
  }
  return true;
}

}  // namespace ipoib
