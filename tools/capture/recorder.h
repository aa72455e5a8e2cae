// Where the thread that starts a capture meets the adapters that feed it, each on its own thread.
// An adapter reads one number a turn, and takes the lock only when that has changed.
#pragma once

#include <mutex>

#include "datapath/wire/identifiers.h"
#include "tools/capture/ring.h"

namespace ipoib::capture {

class Recorder {
 public:
  // Our side of every frame.
  struct Port {
    Lid lid{};
    Gid gid{};
    Pkey pkey{};
    // The key at index 0, which the SA is asked under.
    Pkey first_pkey{};

    bool operator==(const Port&) const = default;
  };

  struct Orders {
    // Null while nobody captures.
    std::shared_ptr<SharedRings> buffer{};
    uint32_t snap_length = 0;
    Port port{};
  };

  struct Session {
    int descriptor = -1;
    // The capture ends when this is dropped.
    std::shared_ptr<void> lease;
  };

  // A process serves one interface.
  static Recorder& of_process();

  // For the thread that takes commands. start() throws Error if a capture is running.
  Session start(uint32_t snap_length);
  void set_port(const Port& port);

  // Gives an adapter the index of its ring in each capture that starts from now on.
  size_t enrol() { return adapters_++; }
  uint64_t revision() const { return revision_.load(std::memory_order_relaxed); }
  Orders orders() const;

 private:
  void publish(Orders orders);

  std::atomic<size_t> adapters_ = 0;
  std::atomic<uint64_t> revision_ = 0;
  mutable std::mutex mutex_;
  // The thread that takes commands is its only writer, and so reads it freely.
  Orders orders_;
};

}  // namespace ipoib::capture
