#include "datapath/hca/soft/wire.h"

#include <cmath>
#include <utility>

namespace ipoib::soft {
namespace {

// A busy seat tells the others of itself this often, and counts as idle after the second time.
constexpr Duration kReportInterval = 10ms;
constexpr Duration kBusyLife = 4 * kReportInterval;

uint32_t stamp_of(TimePoint time) { return static_cast<uint32_t>(time.time_since_epoch() / 1ms); }

}  // namespace

Wire::Wire(Subnet& subnet, const Seat& seat) : subnet_(subnet), seat_(seat) {
  mates_.reserve(kMaxSeats);
}

double Wire::bytes_in(Duration time) const {
  return static_cast<double>(time.count()) * rate_ / 8e6;
}

void Wire::advance(TimePoint now, TimePoint busy_until) {
  const Duration elapsed = is_limited() ? std::max<Duration>(now - now_, 0s) : 0s;
  const uint32_t port_bytes = subnet_[seat_.port].bytes_sent;
  const uint32_t sent_by_mates = port_bytes - std::exchange(port_bytes_seen_, port_bytes);
  const double unused = bytes_in(elapsed) - sent_by_mates;
  now_ = now;
  count_busy_seats();

  if (!is_limited()) {
    share_ = spare_ = 0;
  } else if (now <= busy_until) {
    last_busy_ = now;
    share_ += bytes_in(elapsed) / busy_seats_;
    spare_ += unused;
    std::atomic<uint32_t>& stamp = subnet_[seat_.index].busy_until;
    // Every sender to this seat reads that cache line.
    if (stamp != stamp_of(now + kBusyLife)) stamp = stamp_of(now + kBusyLife);
  } else {
    // Idle time pays debts, and earns nothing.
    if (now > last_busy_ + kSlack) {
      share_ = 0;
      spare_ = std::min(spare_, 0.0);
    }
    spare_ = std::min(spare_ + unused, std::max(spare_, 0.0));
  }
  rate_ = subnet_.limited_rate();
}

void Wire::spend(double bytes) {
  const double most = bytes_in(kSlack);
  share_ = std::clamp(share_ - bytes, 0.0, most);
  spare_ = std::clamp(spare_ - bytes, -bytes_in(kBusyLife), most);

  unreported_ += bytes;
  if (unreported_ < 1) return;
  const auto whole = static_cast<uint32_t>(static_cast<uint64_t>(unreported_));
  unreported_ -= std::floor(unreported_);
  subnet_[seat_.port].bytes_sent += whole;
  port_bytes_seen_ += whole;
}

TimePoint Wire::deadline_for(double bytes) const {
  const double lacking = std::max(std::min((bytes - share_) * busy_seats_, bytes - spare_), 0.0);
  const Duration wait(static_cast<int64_t>(std::ceil(lacking * 8e6 / rate_)));
  return now_ + (mates_.empty() ? wait : std::min(wait, kReportInterval));
}

void Wire::count_busy_seats() {
  const uint64_t changes = subnet_.seat_changes;
  if (std::exchange(seat_changes_seen_, changes) != changes) {
    mates_.clear();
    for (uint16_t index = 0; index < kMaxSeats; ++index) {
      const SeatIndex seat{index};
      if (seat != seat_.index && subnet_.port_of(seat) == seat_.port) mates_.push_back(seat);
    }
  }
  busy_seats_ = 1;
  for (const SeatIndex mate : mates_) {
    // One that has run out wraps to a huge number. The mate may have read its clock after us.
    const uint32_t left = subnet_[mate].busy_until - stamp_of(now_);
    if (left != 0 && left <= 2 * kBusyLife / 1ms) ++busy_seats_;
  }
}

}  // namespace ipoib::soft
