// What DPDK's fronts share. No kernel lists a client's addresses and groups, so the link learns
// from its traffic whatever the user has not named.
#pragma once

#include <set>

#include "datapath/os/event_fd.h"
#include "netif/host/front.h"

namespace ipoib::dpdk {

inline constexpr size_t kEthernetMtu = 1500;

struct alignas(4) ClientAbilities {
  uint16_t mtu = kEthernetMtu;
  // Partial checksums and TCP GSO packets.
  bool takes_offloads = false;

  bool operator==(const ClientAbilities&) const = default;
};

class ClientFront : public Front {
 public:
  static constexpr size_t kMaxGroups = 256;

  ClientFront(const FrontConfig& config, uint64_t namespace_inode);

  // From the queue's thread.
  void set_abilities(const ClientAbilities& abilities);
  ClientAbilities abilities() const { return abilities_; }

  // Throws past the limit.
  void set_member(const IpAddress& group, bool is_member);

  void set_mtu(size_t mtu) override;
  void watch(Poller& poller) override;
  void update(Interface& interface, TimePoint now) override;
  TimePoint prepare_to_sleep(TimePoint /*now*/) override { return has_changed_ ? kAtOnce : kNever; }
  const InterfacePlace& place() const override { return place_; }

 private:
  InterfacePlace place_;
  HostState state_;
  std::set<IpAddress> groups_;
  bool has_changed_ = true;
  std::atomic<ClientAbilities> abilities_{ClientAbilities{}};
  EventFd new_abilities_;
};

}  // namespace ipoib::dpdk
