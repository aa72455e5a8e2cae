// For how long a destination whose share is full may keep us from reading the host.
//
// Holding the host back makes a burst lossless. But all destinations share the host's one queue,
// so while it lasts the others wait, and once that queue is full the kernel drops theirs too.
#pragma once

#include <utility>

#include "datapath/base/time.h"

namespace ipoib {

class HostHold {
 public:
  // In all, since the host's queue was last empty. A TAP's holds this much of 400,000 frames a
  // second.
  static constexpr Duration kLongest = 10ms;
  // A host that has sent to no other destination for this long has nobody to be fair to.
  static constexpr Duration kMemory = 60s;

  // For each packet of the host's own traffic. `destination` is only compared.
  void note_packet(const void* destination, TimePoint now) {
    if (last_destination_ != nullptr && last_destination_ != destination) {
      shared_until_ = now + kMemory;
    }
    last_destination_ = destination;
  }

  void start_turn(TimePoint now) {
    if (held_since_ != kNever) held_for_ += now - std::exchange(held_since_, kNever);
  }
  void note_caught_up() { held_for_ = {}; }

  // False if the destination must shed its excess instead. A hold lasts until the next turn.
  bool hold(TimePoint now) {
    if (now < shared_until_ && held_for_ >= kLongest) return false;
    held_since_ = now;
    return true;
  }

  TimePoint deadline() const {
    return held_since_ < shared_until_ ? held_since_ + kLongest - held_for_ : kNever;
  }

 private:
  const void* last_destination_ = nullptr;
  TimePoint shared_until_{};
  TimePoint held_since_ = kNever;
  Duration held_for_{};
};

}  // namespace ipoib
