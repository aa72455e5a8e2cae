#include "netif/host/dpdk/client_state.h"

#include <fmt/core.h>

#include "datapath/base/error.h"

namespace ipoib::dpdk {

ClientState::ClientState(const FrontConfig& config)
    : state_{.is_up = true,
             .mtu = config.mtu,
             .mac = config.mac,
             .are_addresses_declared = true,
             .needs_snooping = true} {
  for (const IpPrefix& prefix : config.addresses) state_.addresses.push_back(prefix.address);
  set_abilities({});
}

void ClientState::set_abilities(const ClientAbilities& abilities) {
  state_.receive_mtu = state_.guest_mtu = abilities.mtu;
  state_.takes_offloads = abilities.takes_offloads;
  has_changed_ = true;
}

void ClientState::set_link_mtu(size_t mtu) {
  state_.mtu = mtu;
  has_changed_ = true;
}

void ClientState::set_member(const IpAddress& group, bool is_member) {
  if (!is_member) {
    groups_.erase(group);
  } else if (groups_.size() < kMaxGroups || groups_.contains(group)) {
    groups_.insert(group);
  } else {
    throw Error(fmt::format("the port is in {} groups already; leave one first", kMaxGroups));
  }
  has_changed_ = true;
}

void ClientState::tell_all(Link& link, TimePoint now) const {
  link.set_host(state_, now);
  link.set_host_groups({groups_.begin(), groups_.end()});
}

}  // namespace ipoib::dpdk
