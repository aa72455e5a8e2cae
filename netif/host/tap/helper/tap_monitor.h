// The helper's hold on its TAP. It applies the link's settings, follows what the user does with
// `ip`, also across renames and namespace moves, and turns the result into events for the daemon.
#pragma once

#include <deque>

#include "datapath/os/poller.h"
#include "netif/host/tap/bonded_carrier.h"
#include "netif/host/tap/helper/heartbeat_watch.h"
#include "netif/host/tap/helper/host_tables.h"
#include "netif/host/tap/helper/notice_socket.h"
#include "netif/host/tap/helper/qdiscs.h"
#include "netif/host/tap/helper/tap_setup.h"

namespace ipoib::helper {

class TapMonitor {
 public:
  // A host need not report every join, nor any leave, nor every change that bears on GRO.
  static constexpr Duration kUnannouncedChangeCheck = 2s;
  // Nor is there a notice when a macvlan in another namespace is deleted.
  static constexpr Duration kMacvlanCheck = 1s;
  static constexpr Duration kRetryPause = 100ms;
  static constexpr size_t kMaxWarnings = 16;

  // `addresses` are those that we gave it, and `master` is the bridge that it was last set up for.
  TapMonitor(Poller& poller, TapDevice device, std::vector<IpPrefix> addresses,
             std::optional<int> master);

  const TapDevice& device() const { return device_; }
  // Throws Error for settings that no link asks for.
  void apply(const Settings& settings);
  void set_addresses(const std::vector<IpPrefix>& addresses);
  void renew_addresses() { set_addresses(std::vector(addresses_)); }
  // The frames that the kernel has dropped since the interface first had carrier.
  uint64_t count_drops();

  void read_notices();
  // Does the work that is due. A failure becomes an event, and a shortage is tried again.
  void poll(TimePoint now);
  TimePoint next_deadline() const;
  // False if the channel is full.
  bool send_events(const MessageSocket& channel, TimePoint now);

 private:
  void take_notice(nlmsghdr& notice);
  void take_link_notice(const InterfaceInfo& link, bool is_new);
  void take_neighbour(NeighbourEntry entry);
  void look_again() { interface_timer_.schedule(kAtOnce); }
  void do_due_work(TimePoint now);
  bool send_due_events(const MessageSocket& channel);
  void follow_place(const NetworkNamespace& place);
  void read_interface(TimePoint now);
  GroPolicy with_tunnels(GroPolicy policy, TapVisit& tap);
  void write_carrier();
  void write_settings(TapVisit& tap);
  void prepare_bridge_port(TapVisit& tap, const InterfaceInfo& port);
  void read_tables(TimePoint now);
  void read_bridge(TapVisit& tap);
  void read_macvlans(TapVisit& tap);
  void read_groups(TimePoint now);
  void warn(std::string text);
  template <typename Step>
  void warn_if_refused(Step step);

  Poller& poller_;
  TapDevice device_;
  BondedCarrier bonded_;
  HeartbeatWatch heartbeats_;
  std::vector<IpPrefix> addresses_;
  std::optional<NoticeSocket> notices_;
  uint64_t namespace_inode_ = 0;
  int index_ = 0;
  Uppers uppers_;
  // The bridge whose port we have made a multicast router.
  int prepared_master_ = 0;
  bool had_ipv6_ = false;
  bool is_bridge_stale_ = false;
  bool has_upper_listeners_ = false;
  // Without the tunnels, whose changes are all announced.
  GroPolicy gro_;
  bool has_tunnels_ = false;
  bool are_tunnels_stale_ = true;
  bool are_qdiscs_stale_ = true;
  std::optional<uint64_t> drops_before_carrier_;
  QdiscDrops qdisc_drops_;

  Settings wanted_;
  Settings applied_;

  Timer interface_timer_;
  Timer tables_timer_;
  Timer groups_timer_;
  Timer macvlans_timer_;
  TimePoint macvlans_readable_at_{};
  TimePoint groups_read_at_{};
  TimePoint tables_read_at_{};
  // No work is done before this. kNever once the interface is gone.
  TimePoint resume_at_ = kAtOnce;

  // What the daemon has yet to be sent.
  std::optional<State> state_;
  std::optional<Groups> groups_;
  HostNeighbours neighbours_;
  LocalMacs local_macs_;
  std::deque<Warning> warnings_;
  std::optional<Failure> failure_;
  bool is_short_of_memory_ = false;
  bool owes_synchronized_ = true;
};

}  // namespace ipoib::helper
