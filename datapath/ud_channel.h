// One endpoint's UD queue pair. It keeps its QPN through faults, unless the adapter cannot start a
// queue pair again, as irdma cannot. Another then takes its place.
#pragma once

#include <map>

#include "datapath/channel.h"

namespace ipoib {

class UdChannel : public Channel {
 public:
  // If the config has no SRQ, `receives` goes on the queue pair's own ring.
  UdChannel(const ChannelServices& services, const QueuePairConfig& config, ReceiveQueue& receives);
  // For a guest's queue pair, which has been made with that config and started with those settings.
  UdChannel(const ChannelServices& services, const QueuePairConfig& config, ReceiveQueue& receives,
            std::optional<Qpn> endpoint, std::unique_ptr<QueuePair> qp,
            const std::optional<DatagramSettings>& settings);
  ~UdChannel() override;

  // The name by which the link knows it for good. The host's is its first QPN.
  Qpn endpoint() const { return endpoint_; }
  Qpn qpn() const { return qpn_; }
  // The old QPN, once after a replacement or a renew(). A new queue pair is attached to no group.
  std::optional<Qpn> take_replaced_qpn() { return std::exchange(replaced_qpn_, std::nullopt); }
  SendQueue& queue() const { return queue_; }
  const std::optional<DatagramSettings>& settings() const { return settings_; }

  // Starts the queue pair, or changes its keys.
  void configure(const DatagramSettings& settings, TimePoint now);
  // Drops what is queued, and takes a queue pair with another QPN, so that what peers still send to
  // the last user does not reach the next. If the adapter has no other, this one starts again.
  void renew(TimePoint now);
  void attach(const Gid& mgid, Lid mlid, const std::function<void(int error)>& done);
  void detach(const Gid& mgid);
  // A queue pair cannot be destroyed while it is attached.
  void detach_all();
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
  void replace(std::unique_ptr<QueuePair> fresh);

  QueuePairConfig config_;
  std::unique_ptr<QueuePair> qp_;
  Qpn endpoint_;
  Qpn qpn_;
  std::optional<Qpn> replaced_qpn_;
  bool awaits_renewal_ = false;
  std::map<Gid, Lid> groups_;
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
