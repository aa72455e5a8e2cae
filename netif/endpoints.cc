#include "netif/endpoints.h"

namespace ipoib {
namespace {

Mac mac_from_hash(uint8_t kind, uint64_t hash) {
  Mac mac{{kind}};
  store8(mac.bytes, 1, hash >> 32U);
  store32(mac.bytes, 2, hash);
  return mac;
}

}  // namespace

Endpoints::Endpoints(UdChannel& host_channel)
    : endpoints_{
          {.address = {.id = {.qpn = host_channel.qpn(), .gid = {}}}, .channel = &host_channel}} {}

const Endpoint* Endpoints::find(const Mac& mac) const {
  const auto found = std::ranges::find(endpoints_, mac, &Endpoint::mac);
  return found != endpoints_.end() ? &*found : nullptr;
}

const Endpoint* Endpoints::find(Qpn qpn) const {
  const auto found =
      std::ranges::find(endpoints_, qpn, [](const Endpoint& each) { return each.address.id.qpn; });
  return found != endpoints_.end() ? &*found : nullptr;
}

void Endpoints::set_port(const Gid& gid, bool accepts_rc) {
  for (Endpoint& endpoint : endpoints_) {
    endpoint.address.id.gid = gid;
    endpoint.address.accepts_rc = accepts_rc;
  }
}

Mac interface_mac(Guid port, Pkey pkey, std::string_view name) {
  const Bytes letters(reinterpret_cast<const uint8_t*>(name.data()), name.size());
  return mac_from_hash(0x02, hash_bytes(letters, hash_combine(raw(port), partition_of(pkey))));
}

Mac peer_mac(const PeerId& peer) { return mac_from_hash(0x06, peer.hash()); }

}  // namespace ipoib
