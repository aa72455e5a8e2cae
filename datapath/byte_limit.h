// How many bytes a send queue may hold: enough to keep the adapter busy between two turns, and no
// more, since nothing can pass what is there. Linux's byte queue limits (BQL) have the same aim.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "datapath/base/time.h"

namespace ipoib {

class ByteLimit {
 public:
  static constexpr size_t kLeast = size_t{16} * 1024;
  static constexpr size_t kFirst = size_t{128} * 1024;
  static constexpr size_t kMost = size_t{1024} * 1024;
  // What urgent packets may add past the limit, until there is room again.
  static constexpr size_t kMostExcess = size_t{32} * 1024;
  // Bytes that were never needed for this long are slack.
  static constexpr Duration kSlackPeriod = 50ms;

  size_t limit() const { return limit_; }
  // One packet may cross the limit, so any size passes.
  bool has_room() const { return queued_ < limit_; }
  size_t room() const { return has_room() ? limit_ - queued_ : 0; }
  bool allows_excess() const { return has_room() || excess_ < kMostExcess; }

  // In nanoseconds, over about the last megabyte, while it held any. Zero if none has left yet.
  double time_per_byte() const {
    return static_cast<double>(busy_for_.count()) / static_cast<double>(busy_bytes_ + 1);
  }

  void add(size_t bytes, TimePoint now) {
    if (queued_ == 0) busy_since_ = now;
    if (!timed_) timed_ = {removed_ + queued_ + bytes, now, queued_ == 0};
    excess_ = has_room() ? 0 : excess_ + bytes;
    queued_ += bytes;
    was_reached_ |= !has_room();
  }
  void remove(size_t bytes) {
    queued_ -= bytes;
    removed_ += bytes;
    busy_bytes_ += bytes;
  }

  // Call it after each completion.
  void adjust(TimePoint now) {
    busy_for_ += now - std::exchange(busy_since_, now);
    if (busy_bytes_ > kMost) {
      busy_for_ /= 2;
      busy_bytes_ /= 2;
    }
    if (timed_ && removed_ >= timed_->end) {
      const Duration time = now - timed_->added_at;
      round_trip_ = timed_->was_alone ? time : std::min(round_trip_, time);
      timed_.reset();
    }
    // The adapter ran dry while the limit held packets back.
    if (queued_ == 0 && std::exchange(was_reached_, false)) {
      limit_ = std::min(limit_ + limit_ / 2, kMost);
    }
    slack_ = std::min(slack_, queued_);
    if (now >= period_started_at_ + kSlackPeriod) end_period(now);
  }

 private:
  struct Timed {
    uint64_t end;
    TimePoint added_at;
    bool was_alone;
  };

  // What is on a long path to an RC peer looks like slack, but the path needs it.
  void end_period(TimePoint now) {
    const auto sent =
        static_cast<double>(removed_ - std::exchange(removed_before_period_, removed_));
    const std::chrono::duration<double> period = now - std::exchange(period_started_at_, now);
    const auto on_the_path =
        static_cast<size_t>(std::min(sent * (round_trip_ / period), double{kMost}));
    limit_ -= std::min(std::exchange(slack_, kMost), limit_) / 2;
    limit_ = std::clamp(std::max(limit_, on_the_path + on_the_path / 2), kLeast, kMost);
  }

  size_t limit_ = kFirst;
  size_t queued_ = 0;
  size_t excess_ = 0;
  uint64_t removed_ = 0;
  bool was_reached_ = false;

  // One packet at a time is timed, to learn how long one takes that waits for no other.
  std::optional<Timed> timed_;
  Duration round_trip_{};

  TimePoint busy_since_{};
  Duration busy_for_{};
  size_t busy_bytes_ = 0;

  TimePoint period_started_at_{};
  uint64_t removed_before_period_ = 0;
  // The fewest bytes that were queued in this period.
  size_t slack_ = 0;
};

}  // namespace ipoib
