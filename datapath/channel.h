// A queue pair together with its send queue, and how each kind recovers or ends.
#pragma once

#include "datapath/hca/transitions.h"
#include "datapath/reaper.h"
#include "datapath/receive_queue.h"

namespace ipoib {

// How long a failed queue pair has to flush its sends before we take the buffers back anyway.
inline constexpr Duration kDrainLimit = 500ms;
// The watchdog is a last resort, for an adapter that completes nothing.
inline constexpr Duration kWatchdogLimit = 5s;
inline constexpr Duration kWatchdogTick = 1s;

// What a channel takes from its datapath. Queue pairs are made, changed and destroyed in errands,
// since a real adapter takes milliseconds over each. A channel must outlive its errands.
struct ChannelServices {
  Adapter& adapter;
  Reaper& reaper;
  Counters& counters;
  // Rung when an errand is done.
  Timer& timer;
};

// One endpoint's UD queue pair. It lasts as long as the link, and keeps its QPN through faults.
class UdChannel {
 public:
  // If the config has no SRQ, `receives` goes on the queue pair's own ring.
  UdChannel(const ChannelServices& services, const QueuePairConfig& config, ReceiveQueue& receives);
  // For a queue pair that has been made with that config, and started with those settings.
  UdChannel(const ChannelServices& services, const QueuePairConfig& config, ReceiveQueue& receives,
            std::unique_ptr<QueuePair> qp, const std::optional<DatagramSettings>& settings);
  UdChannel(const UdChannel&) = delete;
  UdChannel& operator=(const UdChannel&) = delete;
  ~UdChannel();

  Qpn qpn() const { return qpn_; }
  QueuePair& queue_pair() { return *qp_; }
  SendQueue& queue() const { return queue_; }
  const std::optional<DatagramSettings>& settings() const { return settings_; }

  // Starts the queue pair, or changes its keys.
  void configure(const DatagramSettings& settings, TimePoint now);
  // Resetting a queue pair discards its unpolled completions, and with them their SRQ buffers.
  void note_receive_cq_is_empty() {
    if (errands_ == 0 && std::exchange(may_have_receives_, false))
      services_.timer.schedule(kAtOnce);
  }
  // Why the adapter last refused the settings, or 0.
  int start_error() const { return start_error_; }
  // Flushes the ring and drops the backlog, for good.
  void close(TimePoint now);

  // Runs the watchdog and recovery. Returns when it needs to run again.
  TimePoint maintain(TimePoint now);

 private:
  enum class Restart { kResumed, kStartedAnew, kLeftInReset, kStuck };

  void run(const std::function<int()>& work, const std::function<void(int)>& done);
  void stop_queue_pair(bool may_stay_in_sqe);
  void restart();
  void finish_restart(Restart outcome);

  ChannelServices services_;
  std::unique_ptr<QueuePair> qp_;
  Qpn qpn_;
  SendQueue& queue_;
  // Null with an SRQ.
  ReceiveQueue* own_receives_;
  // Empty before configure() and after close().
  std::optional<DatagramSettings> settings_;
  unsigned errands_ = 0;
  int start_error_ = 0;
  bool needs_full_restart_ = false;
  bool is_receiving_ = false;
  bool may_have_receives_ = false;
  TimePoint receives_deadline_ = kNever;
  bool has_tried_restart_ = false;
  TimePoint retry_at_ = kAtOnce;
  std::optional<TimePoint> drain_deadline_;
};

// One RC queue pair. As in Linux, only the end that opened a connection sends on it.
class RcChannel {
 public:
  // With a send depth of zero it only receives. With no SRQ it has buffers of its own, under `tag`.
  RcChannel(const ChannelServices& services, const QueuePairConfig& config, uint32_t tag,
            Qpn endpoint, const PeerId& peer);
  RcChannel(const RcChannel&) = delete;
  RcChannel& operator=(const RcChannel&) = delete;
  ~RcChannel();

  // Makes the queue pair, and then calls `done`, also if that failed.
  void create(const std::function<void()>& done);
  // Its outcome is known once it is no longer busy.
  void connect(const ConnectedSettings& settings, const std::function<void()>& done);
  bool is_busy() const { return errands_ > 0; }

  // Zero until it has been created.
  Qpn qpn() const { return qpn_; }
  Qpn endpoint() const { return endpoint_; }
  const PeerId& peer() const { return peer_; }
  bool is_sender() const { return config_.send_depth > 0; }
  uint32_t tag() const { return tag_; }
  SendQueue* queue() const { return queue_; }
  ReceiveQueue* own_receives() const { return hardware_ ? hardware_->receives.get() : nullptr; }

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
  // The channel can go once that is done.
  void destroy_queue_pair();
  bool has_queue_pair() const { return hardware_ != nullptr; }

  TimePoint maintain(TimePoint now);

 private:
  struct Hardware {
    std::unique_ptr<ReceiveQueue> receives;
    std::unique_ptr<QueuePair> qp;
    std::string problem;
  };

  void run(const std::function<int()>& work, const std::function<void(int)>& done);

  ChannelServices services_;
  QueuePairConfig config_;
  uint32_t tag_;
  std::shared_ptr<Hardware> hardware_;
  Qpn qpn_{};
  Qpn endpoint_;
  PeerId peer_;
  SendQueue* queue_ = nullptr;
  unsigned errands_ = 0;
  Duration watchdog_limit_ = kWatchdogLimit;
  uint64_t received_ = 0;
  std::string failure_;
  bool saw_last_wqe_ = false;
  std::optional<TimePoint> drain_deadline_;
};

}  // namespace ipoib
