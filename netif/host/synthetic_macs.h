// The MACs that we make up. All are locally administered, and the first byte tells the kinds apart.
// The hashes are fixed, so every release gives the same results.
#pragma once

#include <string_view>

#include "datapath/wire/ethernet.h"

namespace ipoib {

constexpr Mac mac_from_hash(uint8_t kind, uint64_t hash) {
  Mac mac{{kind}};
  store8(mac.bytes, 1, hash >> 32U);
  store32(mac.bytes, 2, hash);
  return mac;
}

// The interface's own, which is the same at every start.
inline Mac interface_mac(Guid port, Pkey pkey, std::string_view name) {
  const Bytes letters(reinterpret_cast<const uint8_t*>(name.data()), name.size());
  return mac_from_hash(0x02, hash_bytes(letters, hash_combine(raw(port), partition_of(pkey))));
}

inline constexpr uint8_t kPeerMacKind = 0x06;
inline Mac peer_mac(const PeerId& peer) { return mac_from_hash(kPeerMacKind, peer.hash()); }

// Only ever inside a DHCP message.
inline Mac dhcp_client_mac(Bytes client_id) { return mac_from_hash(0x0a, hash_bytes(client_id)); }

// The source of unicast from a (LID, QPN) that no ARP or ND message has named.
inline constexpr Mac kUnknownSenderMac{{0x0e, 0, 0, 0, 0, 0}};
// The source of the link's own questions to the host's side.
inline constexpr Mac kLinkMac{{0x0e, 0, 0, 0, 0, 1}};

}  // namespace ipoib
