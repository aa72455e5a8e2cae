// The send path, from the host to the send queues.
//
//   host ─ staged ─┬───────────────────────────┬─ fit to the peer's MTU ─ UD or RC send queue
//                  └─ its next hop's waiting ──┘
//
// A packet waits with its next hop while the way there is being found. When the place that a
// packet needs is full, it stays staged, and nothing more is read from the host for a while.
#pragma once

#include <memory_resource>

#include "netif/offload/udp_gso.h"
#include "netif/queues/teamwork.h"
#include "netif/tx/classifier.h"
#include "netif/tx/host_hold.h"
#include "netif/tx/recent_flows.h"

namespace ipoib {

class Transmitter {
 public:
  // Every query and handshake ends sooner. Past this, what waits for a next hop is dropped.
  static constexpr Duration kLongestWait = 5s;
  // At the limit, the next hops with nothing waiting are forgotten.
  static constexpr size_t kMaxNextHops = 8192;

  // In all, of guests whose queue pairs the adapter is still making.
  static constexpr size_t kMaxEarlyFrames = kSharePackets;

  Transmitter(LocalPort& port, Endpoints& endpoints, Outbound& outbound, Router& router,
              Announcer& announcer, Teamwork& teamwork, HostPort& host);

  // Takes an Ethernet frame of the link's own making. False if too many are waiting.
  bool originate(Packet frame, TimePoint now);

  // True if a packet moved.
  bool poll(TimePoint now);
  TimePoint next_deadline(TimePoint now) const;

  // Whether the host's queue has held frames for so long that it may be full.
  bool is_behind_host(TimePoint now) const { return behind_since_ < now - HostHold::kLongest; }

  void stop_reading() { is_reading_ = false; }
  // Packets that we have taken and not yet given to a send queue.
  size_t backlog() const;

 private:
  struct Hop {
    CachedRoute route;
    PacketList waiting;
    // A bit for each flow that may have a packet in `waiting`, which later ones must not pass.
    uint64_t waiting_flows = 0;
    TimePoint waiting_since{};
    TimePoint progress_at{};
    // RC waits until the datagrams before this number have left, or it could overtake them.
    uint64_t datagrams_end = 0;
  };

  enum class Outcome { kGone, kDatagramsFull, kConnectionFull, kNoWayYet, kAliased };

  void stage(Packet frame, Outbound::Origin origin, TimePoint now);
  bool read_host(TimePoint now);
  bool stage_host_frames(TimePoint now);
  void stage_up_to_a_run(PacketList& frames, TimePoint now);
  bool release_early_frames(TimePoint now);
  bool place_all(PacketList& staged, TimePoint now);
  bool place_first(PacketList& staged, TimePoint now);
  bool hold_or_shed(PacketList& staged, Drop reason, TimePoint now);
  bool release_waiting(TimePoint now);
  void readdress_waiting(Hop& hop, const Mac& alias);
  void note_taken(const Packet& packet, TimePoint now);
  void reclaim_buffers(TimePoint now);
  Hop& hop_of(const Packet& packet);
  Hop& look_up(const NextHop& key);

  // Sends or drops the first of `packets`, or leaves it there. Those after it may go with it.
  Outcome send_first(PacketList& packets, Hop& hop, TimePoint now);
  // Notes how to cut the first of `packets`. Where it cannot go in pieces, returns its outcome.
  std::optional<Outcome> plan_first(PacketList& packets, const Route& route, size_t mtu);
  Outcome drop_first(PacketList& packets, Drop reason);
  void send(Packet packet, const Route& route, SendQueue& queue, TimePoint now);
  Outcome keep_local(Packet packet, const Endpoint& to);
  void report_too_big(const Packet& packet, size_t mtu);

  LocalPort& port_;
  Datapath& datapath_;
  Counters& counters_;
  Endpoints& endpoints_;
  Router& router_;
  Announcer& announcer_;
  Teamwork& teamwork_;
  HostPort& host_;
  Outbound& outbound_;

  bool is_reading_ = true;
  TimePoint behind_since_ = kNever;
  // Kept while any next hop has packets waiting.
  RecentFlows recent_flows_;
  HostHold hold_;
  UdpGso splitter_;
  // The rest of a batch, from a run of UDP datagrams that has not all been staged.
  PacketList unstaged_;
  PacketList from_host_;
  // Those that waited for a MAC which proved to be an alias. They are older than any staged packet.
  PacketList readdressed_;
  // Apart, so that a probe is never behind the packets that wait for its answer.
  PacketList from_link_;
  PacketList early_frames_;
  // Keeps the entries in a few pages. Strewn over the heap, each would cost a TLB miss.
  std::pmr::unsynchronized_pool_resource hop_memory_;
  std::pmr::unordered_map<NextHop, Hop, MemberHash> hops_{&hop_memory_};
  // The entry that was found last, if a MAC alone names it. Most packets follow the one before.
  std::pair<const NextHop, Hop>* last_hop_ = nullptr;
  std::vector<Hop*> waiting_hops_;
  uint16_t spare_fragment_id_;
};

}  // namespace ipoib
