// A queue pair together with its send queue, and how each kind recovers or ends.
#pragma once

#include "datapath/hca/transitions.h"
#include "datapath/reaper.h"

namespace ipoib {

// How long a failed queue pair has to flush its sends before we take the buffers back anyway.
inline constexpr Duration kDrainLimit = 500ms;
// The watchdog is a last resort, for an adapter that completes nothing.
inline constexpr Duration kWatchdogLimit = 5s;
inline constexpr Duration kWatchdogTick = 1s;

// One endpoint's UD queue pair. It lasts as long as the link, and keeps its QPN through faults.
class UdChannel {
 public:
  UdChannel(Adapter& adapter, const QueuePairConfig& config, Reaper& reaper, Counters& counters);
  UdChannel(const UdChannel&) = delete;
  UdChannel& operator=(const UdChannel&) = delete;
  ~UdChannel();

  Qpn qpn() const { return qpn_; }
  QueuePair& queue_pair() { return *qp_; }
  SendQueue& queue() const { return queue_; }

  // Starts the queue pair, or changes its keys.
  void configure(const DatagramSettings& settings, TimePoint now);
  // Flushes the ring and drops the backlog, for good.
  void close(TimePoint now);

  // Runs the watchdog and recovery. Returns when it needs to run again.
  TimePoint maintain(TimePoint now);

 private:
  bool restart();

  Reaper& reaper_;
  Counters& counters_;
  std::unique_ptr<QueuePair> qp_;
  Qpn qpn_;
  SendQueue& queue_;
  // Empty before configure() and after close().
  std::optional<DatagramSettings> settings_;
  bool needs_full_restart_ = false;
  std::optional<TimePoint> drain_deadline_;
};

// One RC queue pair. As in Linux, only the end that opened a connection sends on it.
class RcChannel {
 public:
  // With a send depth of zero it only receives.
  RcChannel(Adapter& adapter, QueuePairConfig config, Qpn endpoint, const PeerId& peer,
            Reaper& reaper, Counters& counters);
  RcChannel(const RcChannel&) = delete;
  RcChannel& operator=(const RcChannel&) = delete;
  ~RcChannel();

  Qpn qpn() const { return qpn_; }
  Qpn endpoint() const { return endpoint_; }
  const PeerId& peer() const { return peer_; }
  SendQueue* queue() const { return queue_; }

  // Returns 0 or an errno.
  int connect(const ConnectedSettings& settings);

  void note_received() { ++received_; }
  uint64_t received() const { return received_; }
  uint64_t sent() const { return queue_ != nullptr ? queue_->pushed() : 0; }

  void fail(const char* cause);
  // Null while the connection is sound.
  const char* failure() const;

  // Teardown with a shared receive queue (IBA 10.3.1): error state, the last-WQE event, every
  // completion polled, and only then destruction.
  void close(TimePoint now);
  void note_last_wqe() { saw_last_wqe_ = true; }
  bool is_closing() const { return drain_deadline_.has_value(); }
  bool is_drained(TimePoint now) const;

  TimePoint maintain(TimePoint now);

 private:
  Reaper& reaper_;
  Counters& counters_;
  std::unique_ptr<QueuePair> qp_;
  Qpn qpn_;
  Qpn endpoint_;
  PeerId peer_;
  SendQueue* queue_ = nullptr;
  Duration watchdog_limit_ = kWatchdogLimit;
  uint64_t received_ = 0;
  const char* failure_ = nullptr;
  bool saw_last_wqe_ = false;
  std::optional<TimePoint> drain_deadline_;
};

}  // namespace ipoib
