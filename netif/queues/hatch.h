// All that the first queue of a link shares with one further queue. Each has its own thread, its
// own adapter and its own Link, and no packet of an ordinary flow passes through here.
#pragma once

#include <variant>

#include "netif/neighbour/resolver.h"
#include "netif/queues/mailbox.h"

namespace ipoib {

// What the first queue decides for the others.
struct Orders {
  LinkAddress address{};
  std::optional<MemberRecord> broadcast{};
  Mode mode = Mode::kDatagram;
  Mac mac{};
  bool is_up = false;
  GroPolicy gro{};
  bool is_bridge_port = false;
  bool is_stopping = false;

  bool operator==(const Orders&) const = default;
};

// On its way out to the peer, or in to the queue that has the connection.
struct CmLetter {
  CmPeer cm_peer;
  CmMessage message;
};

struct ProbeRequest {
  IpAddress target;
};

using Letter = std::variant<Orders, NeighbourUpdate, CmLetter, ProbeRequest>;

struct FrameFromHost {
  Offload offload;
  size_t size;
  std::array<uint8_t, PacketPool::kLargeFrame> bytes;
};

// ARP, ND or DHCP that came on a connection.
struct PacketFromPeer {
  PeerId peer;
  size_t size;
  std::array<uint8_t, ReceiveQueue::kHeadroom + kLargestIbMtu> room;

  MutableBytes packet() { return MutableBytes(room).subspan(ReceiveQueue::kHeadroom, size); }
};

// How far a link has come in stopping.
enum class Phase { kRunning, kFlushing, kLeaving, kDraining, kFinished };

struct Hatch {
  // A letter or a packet that finds no room is counted, and its protocol will ask again. A frame
  // waits, and so holds back that queue of the host.
  Mailbox<Letter, 1024> to_first;
  Mailbox<Letter, 1024> to_further;
  Mailbox<PacketFromPeer, 64> packets;
  Mailbox<FrameFromHost, 64> frames;
  std::atomic<Phase> further_phase = Phase::kRunning;

  // Each makes sure that its thread takes another turn.
  std::function<void()> wake_first;
  std::function<void()> wake_further;
};

// A link's place among the queues. The first has every hatch, and a further one has its own.
struct QueueSeat {
  unsigned index = 0;
  unsigned count = 1;
  std::vector<Hatch*> hatches{};
};

}  // namespace ipoib
