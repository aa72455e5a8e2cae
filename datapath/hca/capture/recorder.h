// Starts and ends captures. Each adapter and each management port feeds them through a Writer of
// its own, on its own thread, and never waits for the thread that takes commands.
#pragma once

#include <shared_mutex>

#include "datapath/hca/capture/frame.h"
#include "datapath/hca/capture/ring.h"

namespace ipoib::capture {

class Recorder {
 public:
  class Writer;

  // Our side of every frame.
  struct LocalAddress {
    Lid lid{};
    Gid gid{};
    Pkey pkey{};
    // The key at index 0, which the SA is asked under.
    Pkey first_pkey{};

    bool operator==(const LocalAddress&) const = default;
  };

  struct Session {
    int descriptor = -1;
    // The capture ends when this is dropped.
    std::shared_ptr<void> lease;
  };

  // For the thread that takes commands. start() throws Error if a capture is running.
  Session start(uint32_t snap_length);
  void set_port(const LocalAddress& local);

 private:
  struct Settings {
    // Null while nobody captures.
    std::shared_ptr<SharedRings> buffer{};
    uint32_t snap_length = 0;
    LocalAddress local{};
  };

  void publish(Settings settings);

  std::atomic<size_t> writers_ = 0;
  std::atomic<uint64_t> revision_ = 0;
  std::shared_mutex mutex_;
  // Only the thread that takes commands changes it, and so reads it with no lock.
  Settings settings_;
};

// It has a ring in each capture that starts after it was made.
class Recorder::Writer {
 public:
  explicit Writer(Recorder& recorder) : recorder_(recorder), index_(recorder.writers_++) {}

  // Call it once a turn. It reads one number, unless the settings have changed.
  void refresh() {
    if (revision_ != recorder_.revision_.load(std::memory_order_relaxed)) copy_settings();
  }
  bool is_capturing() const { return ring_ != nullptr; }
  const LocalAddress& local() const { return settings_.local; }

  // Only while it is capturing.
  void write(const Envelope& envelope, Bytes payload, Bytes more_payload = {}) const;
  void count_lost() const { ++ring_->lost; }

 private:
  void copy_settings();

  Recorder& recorder_;
  size_t index_;
  uint64_t revision_ = 0;
  Settings settings_;
  FrameRing* ring_ = nullptr;
};

}  // namespace ipoib::capture
