// Tells the log and `ipoibctl doctor` that a process cannot open or grow its lanes.
#pragma once

#include <atomic>
#include <string>

#include "datapath/base/time.h"

namespace ipoib::soft {

// Part of the fabric's shared memory, one for each seat.
class ShortageFlag {
 public:
  // An errno, or zero. What an earlier process at the seat has left does not count.
  int error(uint64_t incarnation) const;
  void set(uint64_t incarnation, int error);

 private:
  std::atomic<uint64_t> word_;
};

std::string_view shortage_remedy(int error);

class ShortageReporter {
 public:
  ShortageReporter(ShortageFlag& flag, uint64_t incarnation, std::string fabric)
      : flag_(flag), incarnation_(incarnation), fabric_(std::move(fabric)) {}

  // For the packet path, so it leaves the log to update().
  void note(int error);
  // True from note() until update() is told that the shortage has passed.
  bool is_active() const { return error_ != 0; }
  void update(bool has_passed, TimePoint now);

 private:
  void write_log(bool has_passed, TimePoint now);

  ShortageFlag& flag_;
  uint64_t incarnation_;
  std::string fabric_;
  int error_ = 0;
  bool has_warned_ = false;
  TimePoint quiet_until_{};
};

}  // namespace ipoib::soft
