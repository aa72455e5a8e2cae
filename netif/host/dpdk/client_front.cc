#include "netif/host/dpdk/client_front.h"

#include <fmt/core.h>

#include "datapath/base/error.h"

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

void ClientFront::set_mtu(size_t mtu) {
  state_.mtu = mtu;
  has_changed_ = true;
}

void ClientFront::set_member(const IpAddress& group, bool is_member) {
  if (!is_member) {
    groups_.erase(group);
  } else if (groups_.size() < kMaxGroups || groups_.contains(group)) {
    groups_.insert(group);
  } else {
    throw Error(fmt::format("the port is in {} groups already; leave one first", kMaxGroups));
  }
  has_changed_ = true;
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
  interface.set_host_groups({groups_.begin(), groups_.end()});
}

}  // namespace ipoib::dpdk
