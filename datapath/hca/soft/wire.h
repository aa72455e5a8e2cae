// How many bytes one seat may send, while the fabric has a rate.
//
// A seat earns bytes only while it has something to send. It is sure of an equal share among the
// port's busy seats, and may take what the others leave. No seat waits for another, so any of them
// may sleep, stop or die.
#pragma once

#include <vector>

#include "datapath/hca/soft/subnet.h"

namespace ipoib::soft {

class Wire {
 public:
  // An adapter works on while its driver oversleeps, and ours cannot. So what a seat has earned
  // and could not use is kept: this much of the wire's time at most, through a pause this long.
  static constexpr Duration kSlack = 10ms;

  Wire(Subnet& subnet, const Seat& seat);

  bool is_limited() const { return rate_ != 0; }
  // Whether there is a rate, or was one at the last advance().
  bool needs_advance() const { return (rate_ | subnet_.rate.load(std::memory_order_relaxed)) != 0; }
  // Takes up the rate. The seat has had something to send from the last call to `busy_until`.
  void advance(TimePoint now, TimePoint busy_until);

  double budget() const { return std::max(share_, spare_); }
  // Once after each advance().
  void spend(double bytes);
  // When the budget may have grown to that, if the seat stays busy.
  TimePoint deadline_for(double bytes) const;

 private:
  double bytes_in(Duration time) const;
  void count_busy_seats();

  Subnet& subnet_;
  Seat seat_;
  // In kbit/s.
  uint32_t rate_ = 0;
  TimePoint now_{};
  TimePoint last_busy_{};

  // What is left of the equal share.
  double share_ = 0;
  // What no seat has used. Seats report late, so it is negative after this one took too much.
  double spare_ = 0;
  uint32_t port_bytes_seen_ = 0;
  double unreported_ = 0;

  // The port's other seats.
  std::vector<SeatIndex> mates_;
  std::optional<uint64_t> seat_changes_seen_;
  // With this one.
  unsigned busy_seats_ = 1;
};

}  // namespace ipoib::soft
