// A link's host side as a TAP interface. It follows what the user does with `ip`, also when the
// interface is renamed or moved to another network namespace.
#pragma once

#include <deque>

#include "netif/host/tap/further_queue.h"
#include "netif/host/tap/route_socket.h"

namespace ipoib {

// An interface that an earlier daemon left.
struct KeptTap {
  std::vector<TapDevice> queues;
  // Those of its FrontConfig.
  std::vector<IpPrefix> addresses;
  // Its last Front::master(), if it said.
  std::optional<int> master{};
};

class TapPort final : public Front {
 public:
  // A TAP cannot push back on the kernel, so this many frames wait while the link is full.
  static constexpr unsigned kQueueLength = 4096;
  // A host need not report every join, nor any leave, nor every change that bears on GRO.
  static constexpr Duration kUnannouncedChangeCheck = 2s;
  // A kept interface shows its old carrier for this long, and holds its frames, while the new link
  // joins. Network managers remove addresses when carrier goes.
  static constexpr Duration kTakeoverLimit = 5s;

  // Makes the interface in `destination`, and brings it up.
  TapPort(FrontConfig config, const NetworkNamespace& destination);
  // Gives a kept one the addresses of `config`. The rest stays as the user left it.
  TapPort(FrontConfig config, const NetworkNamespace& destination, KeptTap kept);

  bool receive(PacketPool& pool, PacketList& frames, Counters& counters) override {
    return takeover_ends_at_ == kNever && device_.receive(pool, frames, counters);
  }
  size_t deliver(std::span<const HostFrame> frames) override { return device_.deliver(frames); }
  void set_carrier(bool carrier) override;
  void set_mtu(size_t mtu) override;
  std::optional<IpAddress> neighbour_at(const Mac& mac) override;
  void note_membership_report() override;
  std::map<Mac, size_t> mtus_beyond() override;

  std::vector<Watch> watches() const override;
  void take_event(const Watch& happened) override;
  void update(Link& link, TimePoint now) override;
  void catch_up() override;
  TimePoint prepare_to_sleep(TimePoint now) override;
  void set_addresses(const std::vector<IpPrefix>& addresses) override;
  void renew_addresses() override { set_addresses(std::vector(config_.addresses)); }
  std::vector<int> lasting_descriptors() const override;
  std::vector<FrontQueue*> further_queues() override;
  int master() const override { return master_; }
  void freeze_carrier() override { device_.freeze_carrier(); }
  const InterfacePlace& place() const override { return place_; }
  uint64_t host_queue_drops() override;

 private:
  void look_again() { interface_timer_.schedule(kAtOnce); }
  // Runs action(socket) in the interface's namespace. It throws for a shortage, or if the interface
  // is gone. Any other failure is a warning.
  template <typename Action>
  void with_interface(Action action);
  // The same for calls from the link, which must not throw.
  template <typename Action>
  void try_with_interface(Action action);
  void write_mtu(RouteSocket& socket);
  void write_alias(const LinkAddress& address);
  void check_gro(const Link& link, TimePoint now);
  void read_groups(Link& link, TimePoint now);
  void read_interface(Link& link, TimePoint now);
  void restore_addresses(RouteSocket& socket) const;

  FrontConfig config_;
  RouteSocket notices_;
  TapDevice device_;
  std::deque<FurtherTapQueue> further_queues_;
  InterfacePlace place_;
  int index_ = 0;
  int master_ = 0;
  bool had_ipv6_ = true;
  bool has_upper_listeners_ = false;
  std::optional<LinkAddress> alias_;
  // From set_mtu() until the kernel has it.
  std::optional<size_t> wanted_mtu_;
  // The last that could be read.
  std::map<Mac, size_t> mtus_beyond_;
  uint64_t host_queue_drops_ = 0;
  Timer interface_timer_;
  Timer gro_timer_;
  Timer membership_timer_;
  TimePoint memberships_read_at_{};
  TimePoint takeover_ends_at_ = kNever;
};

}  // namespace ipoib
