// The UD channels of one queue's guests, and their receive buffers. A channel lasts as long as the
// link: when its guest has gone, the next one gets it with a new queue pair.
#pragma once

#include <deque>
#include <list>
#include <unordered_map>

#include "datapath/ud_channel.h"

namespace ipoib {

// A guest's endpoint is named by its place in the link's table. No QPN is this large.
inline constexpr uint32_t kFirstGuestEndpoint = 1U << 24U;
constexpr Qpn guest_endpoint(uint32_t place) { return Qpn{kFirstGuestEndpoint + place}; }
constexpr uint32_t place_of(Qpn guest) { return raw(guest) - kFirstGuestEndpoint; }

class GuestChannels {
 public:
  // The tags of their receive queues count up from Config::first_tag.
  static constexpr uint32_t kTags = kMaxGuestChannels + 1;

  struct Config {
    QueuePairConfig queue_pair;
    // Null unless guests share the host's SRQ.
    ReceiveQueue* host_receives = nullptr;
    uint32_t receive_depth = 0;
    size_t buffer_size = 0;
    uint32_t first_tag = 0;
  };

  // A guest's first QPN, or a later one. Nothing if the adapter has refused it a channel.
  struct News {
    Qpn endpoint;
    std::optional<Qpn> qpn;
  };

  GuestChannels(const ChannelServices& services, const Config& config)
      : services_(services), config_(config) {}

  // Has the adapter make the endpoint a channel, or a new queue pair for the one that it has.
  void order(Qpn endpoint, TimePoint now);
  std::optional<News> take_news();

  UdChannel* find(Qpn endpoint) const { return find_in(by_endpoint_, endpoint); }
  UdChannel* find_by_qpn(Qpn qpn) const { return find_in(by_qpn_, qpn); }
  std::deque<UdChannel>& all() { return channels_; }
  const std::deque<UdChannel>& all() const { return channels_; }

  // For a completion. The next refill() posts the buffers that are taken from it.
  ReceiveQueue* use_receives(uint32_t tag);
  // False if some could not be posted; they are tried again the next time.
  bool refill() { return to_refill_.empty() || refill_used(); }

  void configure(const DatagramSettings& settings, TimePoint now);
  void maintain(TimePoint now);
  void close(TimePoint now);

 private:
  struct Order {
    Qpn endpoint{};
    DatagramSettings settings{};
    QueuePairConfig config{};
    ReceiveQueue* receives = nullptr;
    std::unique_ptr<ReceiveQueue> own_receives{};
    std::unique_ptr<QueuePair> qp{};
    std::string problem{};
    bool is_done = false;
  };

  static UdChannel* find_in(const std::unordered_map<Qpn, UdChannel*>& map, Qpn key) {
    const auto found = map.find(key);
    return found != map.end() ? found->second : nullptr;
  }

  uint32_t tag_of(Qpn endpoint) const { return config_.first_tag + 1 + place_of(endpoint); }
  void make_queue_pair(Order& order);
  void finish(Order& order, TimePoint now);
  void mark_used(ReceiveQueue& receives);
  bool refill_used();

  ChannelServices services_;
  Config config_;
  // Empty before configure() and after close().
  std::optional<DatagramSettings> settings_;
  // The SRQ of guests that do not share the host's. Only the worker touches this pointer.
  std::unique_ptr<ReceiveQueue> shared_receives_;
  std::vector<std::unique_ptr<ReceiveQueue>> own_receives_;
  std::unordered_map<uint32_t, ReceiveQueue*> by_tag_;
  std::vector<ReceiveQueue*> to_refill_;
  std::list<Order> orders_;
  std::deque<UdChannel> channels_;
  std::unordered_map<Qpn, UdChannel*> by_endpoint_;
  std::unordered_map<Qpn, UdChannel*> by_qpn_;
  std::deque<News> news_;
};

}  // namespace ipoib
