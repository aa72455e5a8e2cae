// The switch, as one seat sees it: it forwards frames by LID and to a group's members.
#pragma once

#include <bitset>
#include <vector>

#include "datapath/hca/soft/medium.h"
#include "datapath/hca/soft/train.h"

namespace ipoib::soft {

class Switch {
 public:
  // Like a real switch's head-of-queue lifetime. A datagram waits this long for a receiver that
  // takes nothing; then it and those after it are discarded, so that other receivers get theirs.
  static constexpr Duration kHeadOfQueueLife = 20ms;
  // A real switch holds little, and nothing can pass what it holds. The rest of a lane is for the
  // windows of connections.
  static constexpr size_t kDatagramBuffer = size_t{256} * 1024;

  explicit Switch(Medium& medium);

  // Fills in the source fields and sends the messages, or discards those that cannot arrive.
  // Returns how many have gone; the rest must wait for room. Several must be fit for one train.
  size_t forward(const FrameHeader& header, std::span<const Message> messages, TimePoint now);

  // When the datagram that was last told to wait will be discarded instead.
  TimePoint discard_deadline() const { return discard_deadline_; }

 private:
  struct GroupRoute {
    Gid mgid;
    uint64_t version = 0;
    std::bitset<kMaxSeats> seats;
  };

  std::optional<SeatIndex> unicast_seat(const FrameHeader& header);
  const std::bitset<kMaxSeats>& members_of(const Gid& mgid);
  // Each sends one frame, and is false if it must wait.
  bool forward_to_seat(SeatIndex seat, const FrameHeader& header, std::span<const Message> messages,
                       TimePoint now);
  bool forward_to_group(const FrameHeader& header, std::span<const Message> messages,
                        TimePoint now);
  bool datagram_must_wait(SeatIndex seat, Passage passage, TimePoint now);
  // Discards the messages unless the reservation has room.
  void deliver(SeatIndex seat, const Reservation& reservation, const FrameHeader& header,
               std::span<const Message> messages);

  Medium& medium_;
  Subnet& subnet_;
  Discards& discards_;
  Seat seat_;
  Gid gid_;
  std::vector<TimePoint> full_since_;
  // For each seat, the bytes of unicast datagrams since the last message of a connection.
  std::vector<size_t> datagram_runs_ = std::vector<size_t>(kMaxSeats);
  std::vector<GroupRoute> group_routes_;
  TimePoint discard_deadline_ = kNever;
};

}  // namespace ipoib::soft
