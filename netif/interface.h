// The one owner of a link's control state: carrier, neighbours, endpoints, paths and groups. The
// control thread runs it. It answers its queues through their rings, and no flow's packets pass
// through it. It makes no system call of its own and reads no clock.
//
// Its owner calls poll() for as long as it finds work, and prepare_to_sleep() before it waits.
#pragma once

#include <climits>

#include "netif/control/guest_admission.h"
#include "netif/control/rx_translator.h"

namespace ipoib {

struct InterfaceConfig {
  Mode mode = Mode::kDatagram;
  // With none, the link follows the key at index 0.
  std::optional<Pkey> pkey{};
  // Whether the host's MTU follows the mode and the broadcast group, until the host sets another.
  bool follows_group_mtu = true;
  // Until then, or until carrier, frames wait in the host's queues. They may be from before a
  // restart.
  TimePoint holds_frames_until{};
  // Peers' connections, and guests, go only to so many queues, from the first.
  unsigned accepting_queues = UINT_MAX;
  uint64_t seed = 0;

  // What the home queue's adapter has given it.
  Qpn qpn{};
  size_t guest_limit = 0;
  bool supports_connections = true;
};

// The MTU that an interface starts with.
constexpr size_t default_mtu(Mode mode) {
  return mode == Mode::kConnected ? kConnectedMtu : kUsualDatagramMtu;
}

class Interface final : private FabricObserver {
 public:
  Interface(ManagementPort& management, HostControl& host, std::deque<QueueRings>& rings,
            const InterfaceConfig& config);

  // What the host side reports. Each takes effect by the next turn.
  void set_host(const HostState& host, TimePoint now);
  void set_host_groups(std::vector<IpAddress> groups) {
    groups_.set_host_groups(std::move(groups));
  }
  // Of the bridge port or the macvlan that leads to the MAC, or nothing once that has been removed.
  void set_port_mtu(const Mac& mac, std::optional<size_t> mtu, TimePoint now) {
    admission_.set_port_mtu(mac, mtu, now);
  }
  // HostControl::neighbour_at() has a new answer for this MAC.
  void note_host_neighbour(const Mac& mac) { hops_.invalidate(mac.hash()); }
  // HostControl::has_reported() may have a new answer.
  void note_host_reported(TimePoint now);

  // What the user asks for.
  void set_mode(Mode mode);
  // Gives the host that MTU, or with none the one that follows the mode and the broadcast group.
  void set_mtu(std::optional<size_t> mtu);
  // Asks who has the address, by ARP or ND.
  void probe(const IpAddress& target) { tables_.prober.probe(target, tables_.endpoints.host()); }
  void flush_neighbours(TimePoint now) { tables_.neighbours.flush(now); }
  // Sends what has been read, leaves the fabric, and drains. Each step has a time limit.
  void shut_down(TimePoint now);

  // One turn, in which each kind of work has a bounded share. True if there was any.
  bool poll(TimePoint now);
  // The owner may then sleep until the returned time, or until the management port's descriptor
  // becomes readable, or the Interface's Waker is called.
  TimePoint prepare_to_sleep(TimePoint now);

  bool has_finished() const { return phase_ == Phase::kFinished; }
  Mode mode() const { return published_.mode; }
  bool has_carrier() const { return has_carrier_; }
  // As HostControl::set_speed().
  uint32_t speed() const { return speed_.value_or(0); }
  bool has_automatic_mtu() const { return automatic_mtu_.has_value(); }
  const LinkAddress& address() const { return tables_.endpoints.host().address; }
  const HostState& host() const { return host_state_; }
  std::string adapter_name() const { return fabric_.management.name(); }

  const Counters& counters() const { return counters_; }
  ControlPlane& control() { return control_; }
  const ControlPlane& control() const { return control_; }
  const CmAgent& cm() const { return cm_; }
  const Endpoints& endpoints() const { return tables_.endpoints; }
  size_t groups_needed() const { return groups_.needed(); }
  const NeighbourTable& neighbours() const { return tables_.neighbours; }

 private:
  void port_opened(const LocalPort& port) override;
  void port_closed(bool is_enabled) override;
  void destination_changed(const Gid& gid) override { hops_.invalidate(gid.hash()); }
  void set_qkey(uint32_t qkey) override { queues_.send_to_all(QkeyUpdate{qkey}); }
  void attach(const Attachment& attachment) override {
    queues_.send(kHomeQueue, AttachGroup{attachment});
  }
  void detach(const Attachment& attachment) override {
    queues_.send(kHomeQueue, DetachGroup{attachment});
  }

  bool poll_fabric(TimePoint now);
  bool serve(unsigned queue, TimePoint now);
  bool handle_requests(unsigned queue, TimePoint now);
  void follow_queue_pair(const QueuePairMade& made, TimePoint now);
  void announce_again(TimePoint now);
  void handle_cm_datagram(const RxSource& source, Bytes mad);
  void receive_cm(Bytes mad, const CmPeer& from);
  bool poll_neighbours(TimePoint now);
  void follow_carrier(TimePoint now);
  size_t natural_mtu() const;
  bool continue_shutdown(TimePoint now);
  void publish_snapshot(TimePoint now);

  Counters counters_;
  QueueSet queues_;
  const unsigned accepting_queues_;
  HopTable hops_{queues_};
  FabricContext fabric_;
  CmAgent cm_;
  ControlPlane control_;
  Tables tables_;
  NextHopResolver resolver_{tables_};
  TxTranslator tx_{tables_, resolver_};
  BondFollower bond_{tables_};
  RxTranslator rx_{tables_, tx_, bond_};
  GroupSelector groups_{tables_};
  GuestAdmission admission_{tables_, groups_};

  unsigned next_queue_ = 0;
  HostState host_state_;
  // The MTU that we last chose. Empty once the user has chosen one.
  std::optional<size_t> automatic_mtu_;
  std::optional<uint32_t> speed_;
  bool has_carrier_ = false;
  bool can_host_answer_ = false;
  // The broadcast group as the queues' next hops know it.
  std::optional<MemberRecord> broadcast_;
  TimePoint holds_frames_until_;
  LinkSnapshot published_;

  Phase phase_ = Phase::kRunning;
  TimePoint phase_deadline_ = kNever;
  unsigned queues_done_ = 0;
};

}  // namespace ipoib
