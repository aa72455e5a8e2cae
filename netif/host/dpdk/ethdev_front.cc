// The daemon's front for any DPDK port. The link keeps its place on the fabric whether or not the
// port has a client.
#include <rte_lcore.h>
#include <sys/timerfd.h>

#include "netif/host/dpdk/eal.h"
#include "netif/host/dpdk/ethdev.h"
#include "netif/host/dpdk/module.h"

namespace ipoib::dpdk {
namespace {

constexpr Duration kClientCheck = 100ms;

// A port with no interrupt is looked at after a share of the time for which it has been quiet.
constexpr int kQuietShare = 4;
constexpr Duration kShortestNap = 50us;
constexpr Duration kLongestNap = 2ms;

// One of the link's queues. Of N, it reads every Nth of the port's, and writes to any by flow.
class EthdevQueue final : public FrontQueue {
 public:
  EthdevQueue(Ethdev& port, ClientFront& front, unsigned index, unsigned count)
      : port_(port),
        front_(front),
        index_(index),
        count_(count),
        nap_timer_(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) {
    if (!nap_timer_) throw_system_error(errno, "create a timer");
    client_timer_.schedule(kAtOnce);
  }
  ~EthdevQueue() override { free_mbufs(unread_); }

  bool read_frames(size_t /*ring*/, size_t /*bytes*/, PacketPool& pool, PacketList& frames,
                   Counters& counters) override {
    counters.add(Count::kClientChanges, std::exchange(client_changes_, 0));
    fetch();
    const size_t count = read_mbufs(unread_, pool, frames, counters, [&pool](const rte_mbuf& mbuf) {
      return copy_from(mbuf, pool);
    });
    free_mbufs(unread_.first(count));
    unread_ = unread_.subspan(count);
    return count > 0;
  }

  size_t write_frames(std::span<const HostFrame> frames) override {
    const std::vector<uint16_t>& queues = active_.to_client;
    if (queues.empty()) return frames.size();
    // An answer is likely.
    was_active_ = true;
    if (queues.size() == 1) return port_.deliver(queues.front(), frames);

    // The link spreads datagrams by the same bits, so threads seldom meet at a queue.
    by_queue_.resize(queues.size());
    for (const HostFrame& frame : frames)
      by_queue_[(hasher_.hash(frame.pieces.front()) >> 16U) % queues.size()].push_back(frame);
    size_t refused = 0;
    for (size_t place = 0; place < queues.size(); ++place) {
      refused += port_.deliver(queues[place], by_queue_[place]);
      by_queue_[place].clear();
    }
    return refused;
  }

  std::optional<Count> refusal_cause() const override {
    return active_.to_client.empty() ? Count::kRxClientAbsent : Count::kRxClientFull;
  }

  void watch(Poller& poller) override {
    // Only a thread that DPDK knows has a cache of mbufs.
    rte_thread_register();
    const auto wake = [](uint32_t /*events*/) {};
    poller.watch(nap_timer_.get(), EPOLLIN | EPOLLET, wake);
    for (uint16_t queue = 0; port_.has_interrupts() && queue < port_.queue_count(); ++queue) {
      if (reads(queue)) poller.watch(port_.interrupt_descriptor(queue), EPOLLIN | EPOLLET, wake);
    }
    poller.watch(port_.news_descriptor(index_), EPOLLIN | EPOLLET,
                 [this](uint32_t /*events*/) { client_timer_.schedule(kAtOnce); });
  }

  void update(TimePoint now) override {
    if (!client_timer_.fire(now)) return;
    client_timer_.schedule(now + kClientCheck);
    catch_up();
  }

  void catch_up() override {
    const auto client = port_.look_for_client();
    active_ = client ? port_.active_queues() : Ethdev::ActiveQueues{};
    std::erase_if(active_.from_client, [this](uint16_t queue) { return !reads(queue); });
    if (index_ == 0) report(client);
  }

  TimePoint prepare_to_sleep(TimePoint now) override {
    if (std::exchange(was_active_, false)) active_at_ = now;
    // With frames unread, the link is holding back, and wakes by itself when it has room.
    if (active_.from_client.empty() || !unread_.empty()) return client_timer_.deadline();
    wants_interrupts_ = port_.has_interrupts() && set_interrupts(true);
    if (wants_interrupts_) {
      // What came before that raises none.
      fetch();
      if (!unread_.empty()) return kAtOnce;
    } else {
      nap(std::clamp((now - active_at_) / kQuietShare, kShortestNap, kLongestNap));
    }
    return client_timer_.deadline();
  }

  uint64_t missed_frames() override { return index_ == 0 ? port_.missed_frames() : 0; }

 private:
  bool reads(uint16_t queue) const { return queue % count_ == index_; }

  void report(const std::optional<ClientAbilities>& client) {
    // The next client's first frames may be written before the link has heard of its abilities.
    front_.set_abilities(client.value_or(ClientAbilities{.mtu = front_.abilities().mtu}));
    if (std::exchange(has_client_, client.has_value()) == client.has_value()) return;
    ++client_changes_;
    if (!client) return log::info("{} has lost its client", port_.name());
    log::info("{} has a client, with MTU {} and {} offloads", port_.name(), client->mtu,
              client->takes_offloads ? "TCP" : "no");
  }

  // The queues take turns, a burst each.
  void fetch() {
    const std::vector<uint16_t>& queues = active_.from_client;
    for (size_t tried = 0; unread_.empty() && tried < queues.size(); ++tried) {
      unread_ = port_.receive(queues[next_read_++ % queues.size()], burst_);
      if (unread_.empty()) continue;
      was_active_ = true;
      if (std::exchange(wants_interrupts_, false)) set_interrupts(false);
    }
  }

  bool set_interrupts(bool are_wanted) {
    return std::ranges::all_of(active_.from_client, [&](uint16_t queue) {
      return port_.set_interrupt(queue, are_wanted);
    });
  }

  // The owner's own timeouts are whole milliseconds.
  void nap(Duration time) const {
    const itimerspec once{.it_interval = {}, .it_value = {.tv_sec = 0, .tv_nsec = time.count()}};
    ::timerfd_settime(nap_timer_.get(), 0, &once, nullptr);
  }

  Ethdev& port_;
  ClientFront& front_;
  const unsigned index_;
  const unsigned count_;
  FileDescriptor nap_timer_;

  Timer client_timer_;
  // Of those from the client, only the ones that this reads.
  Ethdev::ActiveQueues active_;
  size_t next_read_ = 0;
  bool wants_interrupts_ = false;
  bool was_active_ = false;
  TimePoint active_at_{};

  std::array<rte_mbuf*, kBurst> burst_{};
  // The part of that which the link has yet to take.
  Mbufs unread_;
  FlowHasher hasher_;
  std::vector<std::vector<HostFrame>> by_queue_;

  // Only the first queue keeps these. The second is not yet in the link's counters.
  bool has_client_ = false;
  uint64_t client_changes_ = 0;
};

class EthdevFront final : public ClientFront {
 public:
  explicit EthdevFront(const EthdevConfig& config)
      : ClientFront(config.front, config.namespace_inode),
        eal_(config.eal),
        port_(config.vdev, config.client_mtu, config.front.queues) {
    for (unsigned index = 0; index < config.front.queues; ++index)
      queues_.emplace_back(port_, *this, index, config.front.queues);
    Eal::start_logging();
  }

  std::vector<FrontQueue*> queues() override { return pointers_to(queues_); }
  // No ethdev can show its client a carrier.
  void set_carrier(bool /*carrier*/) override {}

 private:
  Eal eal_;
  Ethdev port_;
  std::deque<EthdevQueue> queues_;
};

std::unique_ptr<Front> open(const EthdevConfig& config, log::Sink sink) {
  log::set_sink(std::move(sink), log::Level::kDebug);
  return std::make_unique<EthdevFront>(config);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Module ipoib_dpdk_module = {IPOIB_VERSION, open};

}  // namespace ipoib::dpdk
