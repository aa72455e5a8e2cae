#include "netif/host/dpdk/client_front.h"

namespace ipoib::dpdk {

ClientFront::ClientFront(const FrontConfig& config, uint64_t namespace_inode)
    : place_{config.name, namespace_inode},
      state_{.is_up = true,
             .mtu = config.mtu,
             .mac = config.mac,
             .are_addresses_declared = true,
             .needs_snooping = true} {
  for (const IpPrefix& prefix : config.addresses) state_.addresses.push_back(prefix.address);
}

void ClientFront::set_abilities(const ClientAbilities& abilities) {
  if (abilities_.exchange(abilities) != abilities) new_abilities_.signal();
}

void ClientFront::watch(Poller& poller) {
  poller.watch(new_abilities_.descriptor(), EPOLLIN,
               [this](uint32_t /*events*/) { new_abilities_.clear(); });
}

void ClientFront::update(Interface& interface, TimePoint now) {
  const ClientAbilities client = abilities_;
  if (!std::exchange(has_changed_, false) && client.mtu == state_.receive_mtu &&
      client.takes_offloads == state_.takes_offloads)
    return;
  state_.receive_mtu = state_.guest_mtu = client.mtu;
  state_.takes_offloads = client.takes_offloads;
  interface.set_host(state_, now);
}

}  // namespace ipoib::dpdk
