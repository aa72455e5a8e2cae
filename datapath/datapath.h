// All that one queue of a link owns on the adapter: its buffers, its two CQs and its channels.
// One thread uses it. It moves packets, and leaves where they go to the layers above.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include "datapath/guest_channels.h"
#include "datapath/host_memory.h"
#include "datapath/rc_channel.h"

namespace ipoib {

// A received packet, valid until Datapath::recycle().
struct RxPacket {
  // From the IPoIB header on. ReceiveQueue::kHeadroom bytes before it may be written.
  MutableBytes packet;
  Qpn endpoint{};
  // Null for a datagram, which has the fields below instead.
  const PeerId* connected_peer = nullptr;
  Lid source_lid{};
  Qpn source_qpn{};
  uint8_t service_level = 0;
  // Which of our LIDs it came to.
  uint8_t path_bits = 0;
  std::optional<Grh> grh{};
  // The adapter has found the checksums right, if this is TCP or UDP over IPv4.
  bool is_verified = false;
};

class Datapath {
 public:
  // The most completions that one batch has.
  static constexpr size_t kReceiveBudget = 128;

  enum class Role { kSender, kReceiver };

  Datapath(Adapter& adapter, const DatapathConfig& config, Counters& counters);
  Datapath(const Datapath&) = delete;
  Datapath& operator=(const Datapath&) = delete;
  ~Datapath();

  PacketPool& pool() { return pool_; }
  const PacketPool& pool() const { return pool_; }
  HostMemory& host_memory() { return host_memory_; }
  UdChannel& datagram_channel() { return host_channel_; }
  GuestChannels& guests() { return guests_; }
  UdChannel* find_datagram_channel(Qpn endpoint) {
    return endpoint == host_channel_.endpoint() ? &host_channel_ : guests_.find(endpoint);
  }
  // Starts every UD channel, or changes its keys.
  void configure_datagrams(const DatagramSettings& settings, TimePoint now);

  bool has_srq() const { return datagram_receives_.srq() != nullptr; }
  size_t guest_limit() const { return sizes_.guest_limit; }
  bool offloads_checksums() const { return offloads_checksums_; }

  bool supports_connections() const { return sizes_.receiver_limit > 0; }
  size_t sender_limit() const { return sizes_.sender_limit; }
  size_t receiver_limit() const { return sizes_.receiver_limit; }
  // Null at the limit. After each of these two the channel is busy for a while, and may then have
  // failed. `id` is the caller's name for it.
  RcChannel* open_connection(uint32_t id, Role role, Qpn endpoint, const PeerId& peer);
  void start_connection(RcChannel& channel, const ConnectedSettings& settings);
  // The caller must forget the channel, which is destroyed once it has drained.
  void close_connection(RcChannel& channel, TimePoint now);
  // Fails every connection that has made no progress for so long, to get its buffers back.
  void abandon_stalled_connections(Duration patience, TimePoint now);
  // A connection that has failed, or ceased to be busy. It may have been closed since.
  std::optional<uint32_t> take_connection_news() {
    if (connection_news_.empty()) return std::nullopt;
    return connection_news_.extract(connection_news_.begin()).value();
  }

  // Destroys the handle once every datagram that its user has queued so far has left.
  void retire(std::unique_ptr<AddressHandle> handle, const SendQueue& user);

  // send() only queues, so that flush() can post a whole batch as one chain.
  void send(SendQueue& queue, Packet packet, TimePoint now);
  void flush() { reaper_.flush(); }
  size_t reap(TimePoint now) { return reaper_.reap(now); }

  struct Batch {
    std::span<RxPacket> arrivals;
    // Failed ones included.
    size_t completions = 0;
    bool has_emptied_cq = true;
  };
  // `most` is at least 1.
  Batch receive(TimePoint now, size_t most = kReceiveBudget);
  void recycle(TimePoint now);

  // The send CQ is always armed.
  void arm(bool for_receives);
  void handle(const AdapterEvent& event);
  // Recovery, teardown and the watchdog.
  void maintain(TimePoint now);
  TimePoint next_deadline() const { return timer_.deadline(); }

  // Flushes the UD ring too. The link is finished once is_drained().
  void close(TimePoint now);
  bool is_sending() const;
  bool is_drained() const { return !is_sending() && connections_.empty(); }
  size_t backlog() const;

 private:
  struct RetiredHandle {
    std::unique_ptr<AddressHandle> handle;
    const SendQueue* user;
    // How many packets that queue had been given.
    uint64_t pushed;
  };

  bool describe(RxPacket& arrival, const ibv_wc& completion, MutableBytes buffer, bool is_datagram);
  UdChannel* find_datagram_channel_at(Qpn qpn) {
    return qpn == host_channel_.qpn() ? &host_channel_ : guests_.find_by_qpn(qpn);
  }
  void note_if_behind(std::span<const RxCompletion> batch, TimePoint now);
  void fail_queue_pair(Qpn qpn, const char* cause);
  RcChannel* find_connection(Qpn qpn);
  ReceiveQueue* find_receives(uint32_t tag);
  MutableBytes take_buffer(const ibv_wc& completion);
  QueuePairConfig queue_pair_config(ibv_qp_type type, uint32_t send_depth, uint32_t receive_depth,
                                    ReceiveRing* srq);
  ChannelServices services() { return {adapter_, reaper_, counters_, timer_}; }

  Adapter& adapter_;
  DatapathConfig config_;
  Counters& counters_;
  Timer timer_;
  bool offloads_checksums_;
  Dimensions sizes_;
  // Fewer where datagrams are longer, so that a batch has no more bytes of them.
  size_t receive_budget_;
  PacketPool pool_;
  std::unique_ptr<MemoryRegion> pool_region_;
  HostMemory host_memory_{adapter_};
  Reaper reaper_;
  std::unique_ptr<CompletionQueue> receive_cq_;
  ReceiveQueue datagram_receives_;
  std::optional<ReceiveQueue> connected_receives_;
  std::deque<RetiredHandle> retired_handles_;
  UdChannel host_channel_;
  GuestChannels guests_;
  // By tag, since a channel has no QPN at first.
  std::map<uint32_t, RcChannel> connections_;
  std::unordered_map<Qpn, RcChannel*> by_qpn_;
  uint32_t last_tag_;
  size_t sender_count_ = 0;

  // The batch that receive() returns.
  std::array<RxCompletion, kReceiveBudget> received_;
  std::array<RxPacket, kReceiveBudget> arrivals_;
  std::vector<uint32_t> to_refill_;
  // A closed connection may be destroyed only once the receive CQ has been seen empty.
  bool receive_cq_is_empty_ = true;
  // Whether a UD channel may be waiting for the receive CQ to be seen empty.
  bool awaits_empty_cq_ = false;
  std::set<uint32_t> connection_news_;
};

}  // namespace ipoib
