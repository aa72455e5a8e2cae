// The local ends of the link. IPoIB carries no next hop, so each local MAC needs a UD queue pair
// of its own. A plain interface has one endpoint: the host.
#pragma once

#include <string_view>
#include <vector>

#include "datapath/channel.h"

namespace ipoib {

struct Endpoint {
  Mac mac{};
  LinkAddress address{};
  UdChannel* channel = nullptr;
};

class Endpoints {
 public:
  explicit Endpoints(UdChannel& host_channel);

  Endpoint& host() { return endpoints_.front(); }
  const Endpoint& host() const { return endpoints_.front(); }
  const Endpoint* find(const Mac& mac) const;
  const Endpoint* find(Qpn qpn) const;

  void set_port(const Gid& gid, bool accepts_rc);

 private:
  std::vector<Endpoint> endpoints_;
};

// All the MACs that we make up are locally administered, and the first byte tells the kinds apart.
// The hashes are fixed, so every release gives the same results.

// The interface's own, which is the same at every start.
Mac interface_mac(Guid port, Pkey pkey, std::string_view name);
Mac peer_mac(const PeerId& peer);
// The source of unicast from a (LID, QPN) that no ARP or ND message has named.
inline constexpr Mac kUnknownSenderMac{{0x0e, 0, 0, 0, 0, 0}};

}  // namespace ipoib
