// As much of a host's IP stack as a link can tell: a queue like a TAP's, ARP and neighbour
// discovery, group filters and reassembly. It has no timers, so it never nudges the link. It can
// also be a guest, behind another host's bridge.
#pragma once

#include <deque>
#include <set>

#include "netif/host/host_port.h"
#include "tests/sim/ledger.h"

namespace ipoib::sim {

class Host final : public HostPort {
 public:
  Host(HostId id, Ledger& ledger);

  HostId id() const { return id_; }
  IpAddress address(bool v6 = false) const { return state.addresses.at(v6 ? 1 : 0); }
  std::vector<IpAddress> groups() const;
  void join(const IpAddress& group);
  void leave(const IpAddress& group);
  void set_state(const HostState& wanted);
  // As when the daemon, and so its interface, has gone.
  void lose_interface();
  // From now on the guest sends and receives through this host's link, and nowhere else.
  void take_in(Host& guest);
  // The same, but the guest has this host's MAC, and the link is told nothing of it.
  void share_mac_with(Host& guest);
  // It answers ARP and ND for the address, as a router does by proxy, and takes its traffic.
  void proxy_for(const IpAddress& address);

  void ask_for(const IpAddress& neighbour);
  // The neighbour of a unicast message must be in `neighbours`.
  MessageId send(const Message& message);
  void send_frame(std::vector<uint8_t> frame, const Offload& offload = {});
  size_t queued() const { return queue_.size(); }

  // What wakes the daemon. Each is true once.
  bool take_new_frames() { return std::exchange(has_new_frames_, false); }
  bool take_change() { return std::exchange(has_changed_, false); }
  bool has_news() const { return has_new_frames_ || has_changed_; }

  bool receive(PacketPool& pool, PacketList& frames, Counters& counters) override;
  size_t deliver(std::span<const HostFrame> frames) override;
  void set_carrier(bool carrier) override { has_carrier = carrier; }
  void set_mtu(size_t mtu) override;
  std::optional<IpAddress> neighbour_at(const Mac& mac) override;
  void note_membership_report() override {}
  std::map<Mac, size_t> mtus_beyond() override;

  // Change it through set_state().
  HostState state;
  bool has_carrier = false;
  bool refuses_frames = false;
  // As a router does.
  bool takes_any_destination = false;
  // As on the loopback interface: the host answers for it, but the link is not told of it.
  bool keeps_ipv6_address_elsewhere = false;
  // Those of its addresses that its filters keep out of all ARP and ND.
  std::set<IpAddress> hidden;
  // Those that it answers for only to an ARP probe, as with arp_ignore=2.
  std::set<IpAddress> hidden_from_peers;
  // As a full queue does, it loses this many of its next answers to ARP and ND.
  size_t answers_to_lose = 0;
  std::map<IpAddress, Mac> neighbours;
  // Those of `neighbours` that no message changes.
  std::set<IpAddress> permanent;
  // For a guest: that of its bridge port.
  size_t port_mtu = kConnectedMtu;

  // Since the interface appeared.
  uint64_t frames_taken = 0;
  uint64_t frames_delivered = 0;
  // The last one, whole.
  std::vector<uint8_t> last_frame;

 private:
  struct Outgoing {
    std::vector<uint8_t> frame;
    Offload offload;
  };

  struct Reassembly {
    std::vector<uint8_t> packet;
    size_t bytes = 0;
    size_t total = 0;
  };

  std::vector<uint8_t> start_frame(const Mac& to, EtherType type, size_t size) const;
  Mac mac_for(const IpAddress& to) const;
  bool has(const IpAddress& address) const;
  bool answers_for(const IpAddress& address) const;
  void send_answer(std::vector<uint8_t> frame);
  void learn(const IpAddress& address, const Mac& mac);
  bool listens_to(const IpAddress& destination) const;
  void take(std::vector<uint8_t> frame, const Offload& offload);
  void report(const IpAddress& group, bool is_member);
  void take_query(const IpAddress& destination);
  void take_arp(Bytes message);
  void take_ip(MutableBytes packet, EtherType type, const Offload& offload);
  void take_nd(Bytes packet, const IpHeader& header);
  void take_error(Bytes packet, const IpHeader& header);
  void take_fragment(Bytes packet, const IpHeader& header);

  HostId id_;
  Ledger& ledger_;
  Host* uplink_ = nullptr;
  std::vector<Host*> guests_;
  std::set<IpAddress> groups_;
  std::set<IpAddress> proxied_;
  std::deque<Outgoing> queue_;
  std::map<std::tuple<IpAddress, IpAddress, uint8_t, uint16_t>, Reassembly> reassemblies_;
  uint8_t restarts_ = 0;
  bool has_new_frames_ = false;
  bool has_changed_ = true;
};

}  // namespace ipoib::sim
