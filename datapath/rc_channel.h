// One RC queue pair. As in Linux, only the end that opened a connection sends on it.
#pragma once

#include "datapath/channel.h"

namespace ipoib {

class RcChannel : public Channel {
 public:
  // With a send depth of zero it only receives. With no SRQ it has buffers of its own, under `tag`.
  RcChannel(const ChannelServices& services, const QueuePairConfig& config, uint32_t tag,
            uint32_t id, Qpn endpoint, const PeerId& peer);
  ~RcChannel() override;

  // Makes the queue pair, and then calls `done`, also if that failed.
  void create(const std::function<void()>& done);
  // Its outcome is known once it is no longer busy.
  void connect(const ConnectedSettings& settings, const std::function<void()>& done);

  // Zero until it has been created.
  Qpn qpn() const { return qpn_; }
  Qpn endpoint() const { return endpoint_; }
  const PeerId& peer() const { return peer_; }
  bool is_sender() const { return config_.send_depth > 0; }
  uint32_t tag() const { return tag_; }
  // Its owner's name for it.
  uint32_t id() const { return id_; }
  SendQueue* queue() const { return queue_; }
  ReceiveQueue* own_receives() const { return hardware_ ? hardware_->receives.get() : nullptr; }

  void note_received() { ++received_; }
  uint64_t received() const { return received_; }
  uint64_t sent() const { return queue_ != nullptr ? queue_->pushed() : 0; }

  // The ring that it receives on is running low.
  void note_behind(TimePoint now);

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

  void set_rnr_timer(uint8_t timer);

  QueuePairConfig config_;
  uint32_t tag_;
  uint32_t id_;
  std::shared_ptr<Hardware> hardware_;
  Qpn qpn_{};
  Qpn endpoint_;
  PeerId peer_;
  SendQueue* queue_ = nullptr;
  Duration watchdog_limit_ = kWatchdogLimit;
  uint8_t rnr_timer_ = 0;
  uint8_t busy_rnr_timer_ = 0;
  TimePoint behind_until_ = kNever;
  uint64_t received_ = 0;
  std::string failure_;
  bool saw_last_wqe_ = false;
  std::optional<TimePoint> drain_deadline_;
};

}  // namespace ipoib
