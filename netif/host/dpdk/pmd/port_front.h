// The front of a link that is an ethdev in a DPDK program's own process.
#pragma once

#include "netif/host/dpdk/client_front.h"
#include "netif/host/dpdk/pmd/port_queue.h"

namespace ipoib::dpdk {

// What the program has asked of its port.
struct PortSettings {
  Mac mac{};
  uint16_t mtu = kEthernetMtu;
  bool is_up = true;
  bool is_started = false;
  std::vector<IpAddress> groups{};
  // A link keeps the number that it was opened with.
  unsigned receive_queues = 1;
  // Which of the ports of its name ipoibctl has known it as.
  unsigned namesake = 1;
};

struct PortState {
  bool has_carrier = false;
  // Gbit/s, or 0 if it is not known.
  double rate = 0;
  // The link has stopped for good, as when its adapter has gone.
  bool is_lost = false;

  bool operator==(const PortState&) const = default;
};

// Every group whose frames would have that MAC on Ethernet, as far as MGIDs tell them apart.
std::vector<IpAddress> groups_at(const Mac& mac);

class PortFront final : public ClientFront {
 public:
  // The control thread calls it at each change.
  using Observer = std::function<void(const PortState&)>;

  PortFront(const FrontConfig& config, uint64_t namespace_inode, Observer observer);

  PortQueue& queue(unsigned index) { return queues_[index]; }
  // For the control thread.
  void apply(const PortSettings& settings);

  std::vector<FrontQueue*> queues() override { return pointers_to(queues_); }
  void set_carrier(bool carrier) override { publish({carrier, state_.rate, state_.is_lost}); }
  // The MTU is the program's.
  void set_mtu(size_t /*mtu*/) override {}
  void update(Interface& interface, TimePoint now) override;
  void note_loss(const std::exception_ptr& cause) override;

 private:
  void publish(const PortState& state);

  Observer observer_;
  std::deque<PortQueue> queues_;
  std::optional<std::vector<IpAddress>> new_groups_;
  PortState state_;
};

}  // namespace ipoib::dpdk
