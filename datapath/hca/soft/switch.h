// The switch, as one seat sees it: it forwards frames by LID and to a group's members.
//
// An adapter takes each datagram off the wire, whatever its process is doing. So none waits for its
// receiver: past a full lane it is kept if a receive buffer would be left for it, and else is lost.
#pragma once

#include <bitset>
#include <vector>

#include "datapath/hca/soft/overflow.h"

namespace ipoib::soft {

class Switch {
 public:
  // These two are for a congested fabric. As with a real switch's head-of-queue lifetime, a
  // datagram waits this long for a receiver that takes nothing. Then it and those after it are
  // discarded, so that other receivers get theirs.
  static constexpr Duration kHeadOfQueueLife = 20ms;
  // A real switch holds little, and nothing can pass what it holds. The rest of a lane is for the
  // windows of connections.
  static constexpr size_t kDatagramBuffer = size_t{256} * 1024;
  // How many receivers may be more than a lane behind at once. Datagrams for another are discarded.
  static constexpr size_t kMaxOverflows = 16;

  explicit Switch(Medium& medium);

  // Fills in the source fields, of which the LID has only its path bits, and sends the messages or
  // discards those that cannot arrive.
  // Returns how many have gone; the rest must wait for room. Several must be fit for one train.
  size_t forward(const FrameHeader& header, std::span<const Message> messages, TimePoint now);

  // When the datagram that was last told to wait will be discarded instead.
  TimePoint discard_deadline() const { return discard_deadline_; }

  // For each turn: passes on what has overflowed.
  void drain_overflows();

  // Where the receiver of such a frame has got to in its lane.
  uint64_t position_of(const FrameHeader& header);
  // The ring of the frame's queue pair, if that is alive and in reach, and its process has taken
  // nothing of ours since `position`. Its adapter would then have answered.
  std::optional<RingTerms> ring_of_stalled(const FrameHeader& header, uint64_t position);

 private:
  // What we know of the way to one seat.
  struct Outlet {
    TimePoint full_since = kNever;
    // The bytes of unicast datagrams since the last message of a connection.
    size_t datagram_run = 0;
    // A receiver takes all that has come. So those sent since it was at this position are unread.
    uint64_t position = 0;
    size_t unread_datagrams = 0;
    // Its deepest UD ring, if we have asked since then. Zero if it does not say.
    std::optional<uint16_t> ring_depth;
  };

  struct GroupRoute {
    Gid mgid;
    uint64_t version = 0;
    std::bitset<kMaxSeats> seats;
  };

  std::optional<SeatIndex> unicast_seat(const FrameHeader& header);
  bool lacks_grh(const FrameHeader& header, SeatIndex to);
  bool requires_grh(PortIndex port);
  const std::bitset<kMaxSeats>& members_of(const Gid& mgid);
  // Each sends one frame, and is false if it must wait.
  bool forward_to_seat(SeatIndex seat, const FrameHeader& header, std::span<const Message> messages,
                       TimePoint now);
  bool forward_to_group(const FrameHeader& header, std::span<const Message> messages,
                        TimePoint now);
  bool datagram_must_wait(SeatIndex seat, Passage passage, TimePoint now);
  Overflow* find_overflow(SeatIndex seat) const;
  // With its count of unread datagrams up to date.
  Outlet& refreshed_outlet(SeatIndex seat);
  // How many more datagrams the receiver's ring would take, after those that are on their way.
  size_t buffers_left(SeatIndex seat);
  // In the lane, unless earlier frames wait for that.
  Reservation reserve(SeatIndex seat, size_t size, size_t most_unread = SIZE_MAX);
  // These two discard the messages for which there is no room.
  void deliver_past_lane(SeatIndex seat, const FrameHeader& header,
                         std::span<const Message> messages);
  void deliver(SeatIndex seat, const Reservation& reservation, const FrameHeader& header,
               std::span<const Message> messages);
  void write_frame(MutableBytes room, const FrameHeader& header,
                   std::span<const Message> messages) const;

  Medium& medium_;
  Subnet& subnet_;
  Discards& discards_;
  Seat seat_;
  Gid gid_;
  std::vector<Outlet> outlets_;
  std::vector<std::unique_ptr<Overflow>> overflows_;
  // What Subnet::requires_grh() has said since the exclusions last changed.
  std::bitset<kMaxPorts> ports_known_;
  std::bitset<kMaxPorts> grh_ports_;
  uint32_t exclusion_changes_seen_ = 0;
  std::vector<GroupRoute> group_routes_;
  TimePoint discard_deadline_ = kNever;
};

}  // namespace ipoib::soft
