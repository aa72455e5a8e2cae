// The engine: one IPoIB interface, between a host port and an adapter. One thread owns it. It
// makes no system call and reads no clock, so tests run it on virtual time.
//
// Its owner calls poll() for as long as it finds work, and prepare_to_sleep() before it waits.
#pragma once

#include "netif/rx/receiver.h"
#include "netif/tx/transmitter.h"

namespace ipoib {

struct LinkConfig {
  Mode mode = Mode::kDatagram;
  // With none, the link follows the key at index 0.
  std::optional<Pkey> pkey{};
  // Whether the host's MTU follows the mode and the broadcast group, until the host sets another.
  bool follows_group_mtu = true;
  DatapathConfig datapath{};
  uint64_t seed = 0;
  // The owner of a further queue only runs it. It takes all else from the first.
  QueueSeat seat{};
};

// The MTU that an interface starts with.
constexpr size_t default_mtu(Mode mode) {
  return mode == Mode::kConnected ? kConnectedMtu : kUsualDatagramMtu;
}

class Link {
 public:
  Link(const Port& port, HostPort& host, const LinkConfig& config);

  void set_host(const HostState& host, TimePoint now);
  void set_host_groups(std::vector<IpAddress> groups);
  void set_mode(Mode mode);
  // Gives the host that MTU, or with none the one that follows the mode and the broadcast group.
  void set_mtu(std::optional<size_t> mtu);
  // Asks who has the address, by ARP or ND.
  void probe(const IpAddress& target) { prober_.probe(target, endpoints_.host()); }

  // One turn, in which each kind of work has a bounded share. True if there was any.
  bool poll(TimePoint now);
  // The owner may then sleep until the returned time, or until the adapter's descriptor becomes
  // readable, or until the host has a new frame.
  TimePoint prepare_to_sleep(TimePoint now);

  // Sends what we have taken, leaves the fabric, and drains. Each step has a time limit.
  void shut_down(TimePoint now);
  bool has_finished() const { return phase_ == Phase::kFinished; }

  Mode mode() const { return router_.mode(); }
  bool has_carrier() const { return has_carrier_; }
  bool has_automatic_mtu() const { return automatic_mtu_.has_value(); }
  const LinkAddress& address() const { return endpoints_.host().address; }
  const HostState& host() const { return host_state_; }
  // Packets that we have taken from the host and not yet posted.
  size_t backlog() const {
    return teamwork_.backlog() + transmitter_.backlog() + datapath_.backlog();
  }

  const Counters& counters() const { return counters_; }
  const Datapath& datapath() const { return datapath_; }
  ControlPlane& control() { return control_; }
  const ControlPlane& control() const { return control_; }
  const Endpoints& endpoints() const { return endpoints_; }
  const NeighbourTable& neighbours() const { return neighbours_; }

 private:
  void follow_control_plane(TimePoint now);
  void give_orders();
  void obey(const Orders& orders, TimePoint now);
  bool follow_guests(TimePoint now);
  void review_host_reports(TimePoint now);
  void follow_unlisted_users(TimePoint now);
  bool has_unlisted_listeners() const;
  void join_groups();
  size_t natural_mtu() const;
  void follow_group_mtu();
  bool continue_shutdown(TimePoint now);
  void enter(Phase phase, Duration limit, TimePoint now);

  ManagementPort& management_;
  Adapter& adapter_;
  HostPort& host_;
  Counters counters_;
  Datapath datapath_;
  ControlPlane control_;
  Endpoints endpoints_;
  NeighbourTable neighbours_;
  Announcer announcer_;
  HostAddresses host_addresses_;
  Prober prober_;
  Bridge bridge_;
  Outbound outbound_;
  Teamwork teamwork_;
  Router router_;
  Transmitter transmitter_;
  Inbound inbound_;

  HostState host_state_;
  std::vector<IpAddress> host_groups_;
  bool has_new_host_groups_ = false;
  bool is_mac_shared_ = false;
  // The MTU that we last chose. Empty once the user has chosen one.
  std::optional<size_t> automatic_mtu_;
  bool has_carrier_ = false;
  uint64_t revision_followed_ = 0;
  Phase phase_ = Phase::kRunning;
  TimePoint phase_deadline_ = kNever;
};

}  // namespace ipoib
