// What DPDK's fronts share. No kernel lists a client's addresses and groups, so the link learns
// from its traffic whatever the user has not named.
#pragma once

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
  ClientFront(const FrontConfig& config, uint64_t namespace_inode);

  // From any thread.
  void set_abilities(const ClientAbilities& abilities);
  ClientAbilities abilities() const { return abilities_; }

  void set_mtu(size_t mtu) override { change_state().mtu = mtu; }
  void watch(Poller& poller) override;
  void update(Interface& interface, TimePoint now) override;
  TimePoint prepare_to_sleep(TimePoint /*now*/) override { return has_changed_ ? kAtOnce : kNever; }
  const InterfacePlace& place() const override { return place_; }

 protected:
  // For the control thread. The link hears of it at the next update().
  HostState& change_state() {
    has_changed_ = true;
    return state_;
  }
  // For queues().
  static std::vector<FrontQueue*> pointers_to(auto& queues) {
    std::vector<FrontQueue*> pointers;
    pointers.reserve(queues.size());
    for (FrontQueue& queue : queues) pointers.push_back(&queue);
    return pointers;
  }

 private:
  InterfacePlace place_;
  HostState state_;
  bool has_changed_ = true;
  std::atomic<ClientAbilities> abilities_{ClientAbilities{}};
  EventFd new_abilities_;
};

}  // namespace ipoib::dpdk
