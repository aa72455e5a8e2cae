// Connected mode's state machine (RFC 4755, IBA 12.9). All its transitions are in the .cc file.
//
//   outbound:  REQ sent ── kConnecting ── REP ──┐                ┌─ idle: DREQ ── kClosing
//                               │               ├─ kEstablished ─┤
//   inbound:   REP sent ── kAccepting ─── RTU ──┘                └─ error or DREQ: gone
//                               │
//              REJ or silence: outbound waits in kFailed, on UD, and then tries again
//
// Each queue has a table for the connections on its own adapter. As in Linux, each side sends only
// on the connection that it opened. So a pair of peers has two, and requests that cross are both
// accepted.
#pragma once

#include <map>
#include <unordered_map>

#include "cm/handshake.h"
#include "datapath/base/agenda.h"
#include "datapath/datapath.h"

namespace ipoib {

struct Connection {
  enum class State { kConnecting, kAccepting, kEstablished, kClosing, kFailed };

  // While it forms, it also waits for the adapter to make its queue pair, and to start it.
  enum class Awaits { kCreation, kStart, kPeer };

  // Our communication ID.
  uint32_t id = 0;
  State state = State::kConnecting;
  Awaits awaits = Awaits::kCreation;
  bool is_outbound = false;
  PeerId peer{};
  CmPeer cm_peer{};
  // The queue pair's. CM messages may take another.
  AddressVector path{};
  uint32_t remote_id = 0;
  Qpn remote_qpn{};
  size_t mtu = 0;
  // Null in kClosing and kFailed.
  RcChannel* channel = nullptr;

  // The REQ, REP or DREQ that we sent last, and how to send it again.
  CmMessage sent{};
  // The REQ or REP that we have yet to answer.
  CmMessage received{};
  unsigned resends_left = 0;
  Duration resend_pause{};
  TimePoint deadline = kNever;

  TimePoint established_at{};
  TimePoint active_at{};
  uint64_t packets_seen = 0;

  // Set when the peer may have lost its end, until the packet with this number is acknowledged.
  std::optional<uint64_t> suspected_at_packet{};
  unsigned stalled_looks = 0;
  TimePoint next_look_at{};

  // Until then, or until the reply with that transaction ID comes, a fence holds packets back.
  TimePoint fenced_until{};
  uint64_t fence = 0;

  // Failures in a row towards this peer, and the reason for the last.
  unsigned failures = 0;
  std::string problem{};
};

// One of a link's queues.
struct QueueIndex {
  unsigned index = 0;
  unsigned count = 1;
};

class ConnectionTable {
 public:
  // The opener lets go first, since only it knows that nothing is on the way.
  static constexpr Duration kOutboundIdleLife = 2min;
  static constexpr Duration kInboundIdleLife = 10min;
  // Records of failed attempts included. At the limit, further peers use UD.
  static constexpr size_t kMaxEntries = 4 * kMaxConnections;

  class Owner : public NonMovable {
   public:
    // It writes the present QPN of our endpoint into the message.
    virtual void send_cm(CmPacket packet) = 0;
    // Ends the kernel's part in the exchange with that communication ID of ours.
    virtual void forget_kernel_exchange(uint32_t id) = 0;
    // The endpoint that peers know by that QPN.
    virtual std::optional<Qpn> endpoint_with(Qpn qpn) const = 0;
  };

  ConnectionTable(Owner& owner, Datapath& datapath, Counters& counters, QueueIndex queue,
                  uint64_t seed)
      : owner_(owner), datapath_(datapath), counters_(counters), queue_(queue), random_(seed) {}

  // The outbound connection from `endpoint` to the peer, opened if one is due. Null if none can be.
  // The caller keeps `id` for next time, which spares the search.
  const Connection* connect(uint32_t& id, Qpn endpoint, const LinkAddress& peer,
                            const PathRecord& path, TimePoint now);

  const Connection* find_established(uint32_t id) const;
  // Whether it is one of the last kMaxConnections outbound ones to be established, open or not.
  bool was_established(uint32_t id) const {
    return std::ranges::find(established_, id) != established_.end();
  }

  // For a next hop that moves between UD and that connection, once its last send has completed.
  // Does nothing unless the peer receives the two on different threads.
  void send_fence(uint32_t id, TimePoint now);

  // While closed, requests are refused. `standard` reaches peers that have the RC flag.
  void open(const LocalPort& port, CmTransport standard, TimePoint now);
  void close_all(TimePoint now);
  // The same, when no DREQ can leave. They are sent at open(), however long that takes.
  void suspend(TimePoint now);
  void close_with(const PeerId& peer, TimePoint now);
  void close_at(Qpn endpoint, TimePoint now);
  // That port has announced an address, as one does that has started afresh, with no connections.
  // Ours to it are then given up as soon as they stall, and failed attempts are repeated at once.
  void suspect_port(const Gid& gid, TimePoint now);

  void receive(const CmPacket& packet, TimePoint now);
  void receive(const KernelCm::Answer& answer, TimePoint now);
  void poll(TimePoint now);
  TimePoint next_deadline() const { return agenda_.deadline(); }
  // By our communication ID.
  const std::unordered_map<uint32_t, Connection>& entries() const { return connections_; }

 private:
  // The peer's port and QPN, and our endpoint.
  using OutboundKey = std::tuple<Gid, Qpn, Qpn>;

  static OutboundKey key_of(const Connection& connection) {
    return {connection.peer.gid, connection.peer.qpn, connection.cm_peer.local_endpoint};
  }

  uint32_t free_id();
  RcChannel* open_channel(uint32_t id, Datapath::Role role, Qpn endpoint, const PeerId& peer);
  LocalEnd local_end(uint32_t id, const RcChannel& channel);
  void send_and_await(Connection& connection, const CmMessage& message, unsigned resends,
                      Duration pause, TimePoint now);
  void reject(const CmMessage& message, RejectReason reason, const CmPeer& to);

  void follow_adapter(uint32_t id, TimePoint now);
  void start_queue_pair(Connection& connection, const ConnectedSettings& settings);
  void handle_request(const CmMessage& request, CmPeer from, TimePoint now);
  bool is_repeated(const CmMessage& request, const CmPeer& from, TimePoint now);
  void make_room_for_inbound(TimePoint now);
  void handle_reply(uint32_t id, const CmMessage& reply, TimePoint now);
  void handle_fence(const CmMessage& message, const CmPeer& from);
  void handle_unmatched(const CmMessage& message, const CmPeer& from);
  void step(uint32_t id, TimePoint now);
  bool has_stalled_while_suspect(Connection& connection, TimePoint now);
  void check_activity(uint32_t id, TimePoint now);

  // Each of these may erase the connection.
  void establish(Connection& connection, TimePoint now);
  void fail(uint32_t id, std::string problem, TimePoint now);
  void disconnect(uint32_t id, TimePoint now);
  void erase(uint32_t id, TimePoint now);
  void release_channel(Connection& connection, TimePoint now);
  std::vector<uint32_t> ids() const;

  Owner& owner_;
  Datapath& datapath_;
  Counters& counters_;
  QueueIndex queue_;
  Random random_;
  LocalPort port_;
  CmTransport standard_transport_ = CmTransport::kDatagram;
  bool is_open_ = false;
  bool is_suspended_ = false;
  std::unordered_map<uint32_t, Connection> connections_;
  std::map<OutboundKey, uint32_t> outbound_;
  // By the peer's port and RC queue pair.
  std::map<std::pair<Gid, Qpn>, uint32_t> inbound_;
  std::deque<uint32_t> established_;
  Agenda<uint32_t> agenda_;
};

}  // namespace ipoib
