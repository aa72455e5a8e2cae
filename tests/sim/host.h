// As much of a host's IP stack as a link can tell: a queue like a TAP's, ARP and neighbour
// discovery, group filters and reassembly. It has no timers, so it never nudges the link. It can
// also be a guest, behind another host's bridge.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>

#include "netif/host/host_control.h"
#include "netif/host/host_queue.h"
#include "tests/sim/ledger.h"

namespace ipoib::sim {

class Host final : public HostControl {
 public:
  // How its frames wait for the link.
  struct Kernel {
    // With more than one, it steers flows as a TAP's program does.
    size_t rings = 8;
    // The rings have no limit either way. This only tells the link whether it may drop for CoDel.
    bool pushes_back = true;
  };

  // As a multi-queue TAP's, it gets each flow whole.
  struct Queue final : HostQueue {
    struct Outgoing {
      std::vector<uint8_t> frame;
      Offload offload;
    };

    Queue(Host& owner, size_t number) : host(owner), index(number), frames(owner.kernel_.rings) {}

    Rings rings() const override {
      return {frames.size(), host.steering_.get(), host.kernel_.pushes_back};
    }
    RingSet readable_rings() const override { return readable; }
    bool read_frames(size_t ring, size_t bytes, PacketPool& pool, PacketList& packets,
                     Counters& counters) override;
    size_t write_frames(std::span<const HostFrame> batch) override { return host.deliver(batch); }

    Host& host;
    size_t index;
    // By ring.
    std::vector<std::deque<Outgoing>> frames;
    RingSet readable = 0;
    // What wakes its thread.
    bool has_new_frames = false;
  };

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
  // As when the guest's bridge port is deleted.
  void remove(Host& guest);
  // As take_in(), but the guest has this host's MAC, and the link is told nothing of it.
  void share_mac_with(Host& guest);
  // It answers ARP and ND for the address, as a router does by proxy, and takes its traffic.
  void proxy_for(const IpAddress& address);

  void ask_for(const IpAddress& neighbour);
  // The neighbour of a unicast message must be in `neighbours`.
  MessageId send(const Message& message);
  void send_frame(std::vector<uint8_t> frame, const Offload& offload = {});
  // Which of the link's queues would get it.
  size_t queue_of(const Message& message) const;
  // While it is set, frames that are steered to a first ring wait before it, as in a qdisc. When it
  // is cleared they go on, or are lost.
  void hold_before_first_rings() { qdisc_.emplace(); }
  void release_first_rings(bool are_lost);
  size_t queued() const;
  size_t queued_on_first_rings() const;

  // Call it before a link is made.
  void open_queues(size_t count, const Kernel& kernel);
  Queue& queue(size_t index) { return queues_[index]; }
  std::map<Mac, size_t> port_mtus() const;

  void set_carrier(bool carrier) override { has_carrier = carrier; }
  void set_mtu(size_t mtu) override;
  void set_speed(uint32_t rate) override { speed = rate; }
  std::optional<IpAddress> neighbour_at(const Mac& mac) override;
  void note_membership_report() override { ++membership_reports; }

  // Change it through set_state().
  HostState state;
  // What wakes the control thread.
  bool has_changed = true;
  // If set, it gets the link's frames in place of this host's stack.
  std::function<void(const HostFrame&)> intercept;
  bool has_carrier = false;
  uint32_t speed = 0;
  // Of the guests that have been removed since the link was last told.
  std::vector<Mac> removed_macs;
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
  uint64_t membership_reports = 0;
  // Packets that came with ECN's mark of congestion.
  uint64_t marks_seen = 0;
  // The last one, whole.
  std::vector<uint8_t> last_frame;

 private:
  struct Reassembly {
    std::vector<uint8_t> packet;
    size_t bytes = 0;
    size_t total = 0;
  };

  std::vector<uint8_t> start_frame(const Mac& to, EtherType type, size_t size) const;
  std::vector<uint8_t> headers_of(const Message& message, size_t size) const;
  void enter_ring(Queue& queue, size_t ring, Queue::Outgoing outgoing);
  size_t deliver(std::span<const HostFrame> frames);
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
  Kernel kernel_;
  FlowHasher hasher_;
  std::unique_ptr<SteeringTable> steering_;
  std::deque<Queue> queues_;
  std::optional<std::vector<std::pair<Queue*, Queue::Outgoing>>> qdisc_;
  std::map<std::tuple<IpAddress, IpAddress, uint8_t, uint16_t>, Reassembly> reassemblies_;
  uint8_t restarts_ = 0;
};

}  // namespace ipoib::sim
