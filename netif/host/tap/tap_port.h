// A link's host side as a TAP interface. The privileged helper follows what the user does with
// `ip`, and sends the result here as values.
//
// Three kinds of thread use it. A queue's thread uses its TapQueue. The main thread makes the
// calls that wait for the helper, on the request channel. The control thread makes the rest, on the
// event channel, and never waits.
#pragma once

#include <atomic>
#include <deque>

#include "netif/host/front.h"
#include "netif/host/tap/bonded_carrier.h"
#include "netif/host/tap/neighbour_mirror.h"
#include "netif/host/tap/tap_queue.h"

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
  // A kept interface shows its old carrier for this long, and holds its frames, while the new link
  // joins. Network managers remove addresses when carrier goes.
  static constexpr Duration kTakeoverLimit = 5s;

  // Has the helper make the interface and bring it up, or give a kept one its addresses and leave
  // the rest as it is. Returns once it has the host's whole state. `helper` must outlive it.
  TapPort(const FrontConfig& config, const helper::Channels& helper, std::optional<KeptTap> kept);

  std::vector<FrontQueue*> queues() override;

  // The control thread.
  void set_carrier(bool carrier) override;
  void set_mtu(size_t mtu) override;
  void set_speed(uint32_t speed) override;
  std::optional<IpAddress> neighbour_at(const Mac& mac) override;
  bool has_reported(TimePoint time) override;
  void note_membership_report() override;
  void watch(Poller& poller) override;
  void update(Interface& interface, TimePoint now) override;
  TimePoint prepare_to_sleep(TimePoint now) override;
  int master() const override { return master_; }
  void note_loss(const std::exception_ptr& cause) override;
  void note_heartbeat() override;
  void freeze_carrier() override;
  const InterfacePlace& place() const override { return place_; }

  // The main thread.
  void catch_up() override;
  void set_addresses(const std::vector<IpPrefix>& addresses) override;
  void renew_addresses() override;
  std::vector<int> lasting_descriptors() const override;
  uint64_t host_queue_drops() override;

 private:
  TapDevice& device() { return devices_.front(); }
  void leave_bond_to_others();
  void post_settings();
  // False if there was none.
  bool read_event(MessageSocket::Wait wait);
  void apply(helper::State& state);
  void apply(helper::Groups& groups);
  void apply(const helper::Neighbours& changes);
  void apply(const helper::PortMtus& changes);
  static void apply(const helper::Warning& warning);
  void apply(helper::Synchronized mark);
  static void apply(const helper::Failure& failure) { failure.raise(); }
  HostState host_state(const helper::State& state) const;

  const helper::Channels& helper_;
  const size_t guest_mtu_;
  std::vector<TapDevice> devices_;
  BondedCarrier bonded_;
  // A SteeringTable, if each queue has more than one ring.
  Mapping steering_;
  std::deque<TapQueue> queues_;
  // The one member that the main thread and the control thread share.
  std::atomic<bool> may_have_events_ = false;
  // The last count that the main thread could read.
  uint64_t host_queue_drops_ = 0;

  helper::Settings settings_;
  // Set while the helper lacks the latest settings.
  Timer post_timer_;
  std::optional<LinkAddress> alias_;
  bool is_carrier_frozen_ = false;
  TimePoint takeover_ends_at_ = kNever;

  InterfacePlace place_;
  int master_ = 0;
  NeighbourMirror neighbours_;
  // One synchronization at a time is under way. It covers what the host did before it started.
  bool is_synchronized_ = false;
  TimePoint synchronization_started_at_{};
  TimePoint reported_before_{};
  bool wants_synchronization_ = false;
  bool has_skipped_groups_ = false;
  // What the link has yet to be told.
  std::optional<helper::State> new_state_;
  std::optional<std::vector<IpAddress>> new_groups_;
  std::vector<Mac> new_neighbours_;
  helper::PortMtus new_port_mtus_;
};

}  // namespace ipoib
