// All that the Interface and the queues tell each other.
#pragma once

#include "cm/cm_transport.h"
#include "netif/host/gro_policy.h"
#include "netif/message/message_ring.h"
#include "netif/message/next_hop.h"

namespace ipoib {

enum class Mode { kDatagram, kConnected };

// The queue that has the host's UD queue pair. Peers know only that QPN, so this queue receives all
// of the host's datagrams, and all multicast.
inline constexpr unsigned kHomeQueue = 0;

// A link stops in these steps. The Interface starts each once every queue has ended the last.
enum class Phase {
  kRunning,
  // Nothing more is read from the host, and what was read reaches the queue that will send it.
  kStopping,
  kFlushing,
  // Groups are left and connections closed.
  kLeaving,
  kDraining,
  kFinished,
};

// Longer neighbour discovery messages are malformed: they must fit a datagram (RFC 6980).
inline constexpr size_t kLongestNd = kLargestDatagramMtu;

// From the Interface to a queue.

struct LinkSnapshot {
  Phase phase = Phase::kRunning;
  Mode mode = Mode::kDatagram;
  bool reads_host = false;
  // The broadcast group is joined, so that carrier is on or about to be.
  bool is_joined = false;
  Guid port{};
  uint8_t lmc = 0;
  bool takes_offloads = true;
  GroPolicy gro{};
  // The longest IP packet that reaches the host and every guest.
  size_t smallest_mtu = kConnectedMtu;

  bool operator==(const LinkSnapshot&) const = default;
};

struct PortOpened {
  LocalPort port;
  CmTransport standard_transport;
};
struct PortClosed {
  bool is_enabled;
};
struct QkeyUpdate {
  uint32_t qkey;
};
struct AttachGroup : Attachment {};
struct DetachGroup : Attachment {};
// The endpoint's first, or one in place of that which its last guest had.
struct MakeGuestQueuePair {
  Qpn endpoint;
};

// It replaces any other for that endpoint.
struct EndpointUpdate {
  Mac mac{};
  // The link's lasting name for it, and the QPN by which peers know it now.
  Qpn endpoint{};
  Qpn qpn{};
  // The one that has its queue pair.
  unsigned queue = 0;
  bool is_host = false;
  bool is_snooped = false;
  size_t mtu = kConnectedMtu;
  // The place is passing to another guest, so frames from `mac` no longer belong to it.
  bool is_vacated = false;
};
struct GuestRefused {
  Mac mac;
  Drop reason;
};

constexpr uint64_t sender_key(Lid lid, Qpn qpn) { return uint64_t{raw(lid)} << 32U | raw(qpn); }

// The MAC for datagrams that come from there with no GRH. The LID is a base LID.
struct SenderUpdate {
  Lid lid;
  Qpn qpn;
  std::optional<Mac> mac;
};

struct HopAnswer {
  NextHop hop;
  ResolvedHop resolved;
};
// With no `hop`, all of them.
struct HopInvalid {
  std::optional<NextHop> hop;
};

// For the host's UD queue pair, or a guest's, to send.
struct CmDatagram : CmPacket {};
struct CloseConnections {
  PeerId peer;
};
struct CloseConnectionsAt {
  Qpn endpoint;
};
struct SuspectConnections {
  Gid port;
};

// How a packet came from the fabric.
struct RxSource {
  Qpn endpoint{};
  bool is_to_group = false;
  // If so, the rest is unset.
  bool is_connected = false;
  Lid lid{};
  Qpn qpn{};
  uint8_t service_level = 0;
  uint8_t path_bits = 0;
  std::optional<Grh> grh{};
};

// An Ethernet frame follows. With no `source`, the link made it.
struct FrameForHost {
  std::optional<RxSource> source;
};

// From a queue to the Interface.

struct GuestRequest {
  Mac mac;
};
// Answers MakeGuestQueuePair, with nothing if the adapter refused. It also comes unasked, when a
// queue pair that would not start again has been replaced.
struct QueuePairMade {
  Qpn endpoint;
  std::optional<Qpn> qpn;
};
// A hypervisor has sent RARP for a guest that has moved here.
struct GuestMovedIn {};
// A snooped endpoint has sent IP from that address.
struct SourceSeen {
  Qpn endpoint;
  IpAddress source;
  Mac next_hop;
};
struct ForgetKernelExchange {
  uint32_t id;
};
struct PhaseEnded {
  Phase phase;
};

// A frame follows, whose Ethernet header is written and whose payload is as it came.
struct PuntedFromFabric {
  RxSource source;
};
// The start of a frame follows that is too long for its endpoint, and may not be segmented.
struct TooBigForEndpoint {
  RxSource source;
  IpHeader ip;
  size_t mtu;
};

// From the home queue to another. An Ethernet frame follows, which came as a datagram.
struct SpreadFrame {
  RxSource source;
  IpHeader ip;
  bool is_verified;
};

// In any direction. A packet follows, from its IPoIB header on.
struct PacketTransfer {
  PacketMeta meta;
  // So many of the Interface's messages must be read first, since they may tell of its next hop.
  uint64_t messages_before = 0;
};

using ToQueueRing =
    MessageRing<LinkSnapshot, PortOpened, PortClosed, QkeyUpdate, AttachGroup, DetachGroup,
                MakeGuestQueuePair, EndpointUpdate, GuestRefused, SenderUpdate, HopAnswer,
                HopInvalid, CmPacket, CmDatagram, KernelCm::Answer, CloseConnections,
                CloseConnectionsAt, SuspectConnections, FrameForHost>;
using RequestRing =
    MessageRing<HopRequest, AttachmentOutcome, GuestRequest, QueuePairMade, GuestMovedIn,
                SourceSeen, CmPacket, ForgetKernelExchange, PhaseEnded>;
using FabricPuntRing = MessageRing<PuntedFromFabric, TooBigForEndpoint>;
using PacketRing = MessageRing<PacketTransfer>;
using SpreadRing = MessageRing<SpreadFrame>;

// One batch of the longest datagrams takes a little over half of it.
inline constexpr size_t kSpreadRingCapacity = size_t{1024} * 1024;

// Past this much backlog, a message that its protocol will repeat is counted and dropped.
inline constexpr size_t kMaxMessageBacklog = 4096;

// One queue's rings. Packets have their own, so that a flood of them delays no message.
struct QueueRings {
  // `all` wakes each queue, by index.
  QueueRings(const Waker& interface, std::span<const Waker> all, unsigned index)
      : to_queue(interface, all[index]),
        injected(interface, all[index]),
        requests(all[index], interface),
        host_punts(all[index], interface),
        fabric_punts(all[index], interface),
        spread(all[kHomeQueue], all[index], kSpreadRingCapacity) {
    for (const Waker& other : all) handovers.emplace_back(other, all[index]);
  }

  ToQueueRing to_queue;
  PacketRing injected;
  RequestRing requests;
  PacketRing host_punts;
  FabricPuntRing fabric_punts;
  SpreadRing spread;
  // From each queue, by index.
  std::deque<PacketRing> handovers;
  // Whether its queue on the host's side has held frames for so long that it may be full.
  std::atomic<bool> is_behind_host = false;
};

}  // namespace ipoib
