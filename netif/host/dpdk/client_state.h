// What a link is told of a DPDK client. No kernel lists the client's addresses and groups, so the
// link learns from its traffic whatever the user has not named.
#pragma once

#include <set>

#include "netif/host/front.h"

namespace ipoib::dpdk {

inline constexpr size_t kEthernetMtu = 1500;

struct ClientAbilities {
  size_t mtu = kEthernetMtu;
  // Open checksums and runs of TCP segments.
  bool takes_offloads = false;

  bool operator==(const ClientAbilities&) const = default;
};

class ClientState {
 public:
  static constexpr size_t kMaxGroups = 256;

  explicit ClientState(const FrontConfig& config);

  const Mac& mac() const { return state_.mac; }
  ClientAbilities abilities() const { return {state_.receive_mtu, state_.takes_offloads}; }

  void set_abilities(const ClientAbilities& abilities);
  void set_link_mtu(size_t mtu);
  // Throws past the limit.
  void set_member(const IpAddress& group, bool is_member);

  // Passes on what has changed.
  void tell(Link& link, TimePoint now) {
    if (std::exchange(has_changed_, false)) tell_all(link, now);
  }

 private:
  void tell_all(Link& link, TimePoint now) const;

  HostState state_;
  std::set<IpAddress> groups_;
  bool has_changed_ = true;
};

}  // namespace ipoib::dpdk
