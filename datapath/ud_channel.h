// One endpoint's UD queue pair. It lasts as long as the link, and keeps its QPN through faults.
#pragma once

#include "datapath/channel.h"

namespace ipoib {

class UdChannel : public Channel {
 public:
  // If the config has no SRQ, `receives` goes on the queue pair's own ring.
  UdChannel(const ChannelServices& services, const QueuePairConfig& config, ReceiveQueue& receives);
  // For a queue pair that has been made with that config, and started with those settings.
  UdChannel(const ChannelServices& services, const QueuePairConfig& config, ReceiveQueue& receives,
            std::unique_ptr<QueuePair> qp, const std::optional<DatagramSettings>& settings);
  ~UdChannel() override;

  Qpn qpn() const { return qpn_; }
  QueuePair& queue_pair() { return *qp_; }
  SendQueue& queue() const { return queue_; }
  const std::optional<DatagramSettings>& settings() const { return settings_; }

  // Starts the queue pair, or changes its keys.
  void configure(const DatagramSettings& settings, TimePoint now);
  void note_receive_cq_is_empty();
  // Why the adapter last refused the settings, or 0.
  int start_error() const { return start_error_; }
  // Flushes the ring and drops the backlog, for good.
  void close(TimePoint now);

  // Runs the watchdog and recovery. Returns when it needs to run again.
  TimePoint maintain(TimePoint now);

 private:
  // In all but the first, the send queue is faulted.
  enum class State {
    kRunning,
    // The queue pair is in SQE, where it flushes its sends and still receives.
    kFlushingInSqe,
    kFlushingInError,
    // A reset discards unpolled completions, and with them their SRQ buffers. So it waits until the
    // receive CQ has been seen empty.
    kPollingReceives,
    // The adapter has refused to start the queue pair.
    kBackingOff,
    kClosed,
  };

  TimePoint recover(TimePoint now);
  // Each submits a job, whose outcome sets the next state.
  void stop(bool may_stay_in_sqe);
  void resume();
  void restart();

  std::unique_ptr<QueuePair> qp_;
  Qpn qpn_;
  SendQueue& queue_;
  // Null with an SRQ.
  ReceiveQueue* own_receives_;
  // Empty before configure() and after close().
  std::optional<DatagramSettings> settings_;
  int start_error_ = 0;
  State state_ = State::kRunning;
  // When the state ends at the latest.
  TimePoint deadline_ = kNever;
  // The queue pair may have other keys than `settings_`, so it must go through RESET.
  bool has_stale_keys_ = false;
};

}  // namespace ipoib
