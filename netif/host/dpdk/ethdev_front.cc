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

class EthdevQueue final : public FrontQueue {
 public:
  EthdevQueue(const EthdevConfig& config, ClientFront& front)
      : front_(front),
        nap_timer_(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)),
        eal_(config.eal),
        port_(config.vdev, config.client_mtu) {
    if (!nap_timer_) throw_system_error(errno, "create a timer");
    Eal::start_logging();
    client_timer_.schedule(kAtOnce);
  }
  ~EthdevQueue() override { free_mbufs(unread_); }

  bool read_frames(size_t /*ring*/, size_t /*bytes*/, PacketPool& pool, PacketList& frames,
                   Counters& counters) override {
    counters.add(Count::kRxClientAbsent, std::exchange(lost_to_absence_, 0));
    counters.add(Count::kRxClientFull, std::exchange(lost_to_fullness_, 0));
    counters.add(Count::kClientChanges, std::exchange(client_changes_, 0));
    fetch();
    const size_t count = read_mbufs(unread_, pool, frames, counters);
    free_mbufs(unread_.first(count));
    unread_ = unread_.subspan(count);
    return count > 0;
  }

  size_t write_frames(std::span<const HostFrame> frames) override {
    const size_t refused = has_client_ ? port_.deliver(frames) : frames.size();
    (has_client_ ? lost_to_fullness_ : lost_to_absence_) += refused;
    // An answer is likely.
    was_active_ |= has_client_;
    return refused;
  }

  void watch(Poller& poller) override {
    // Only a thread that DPDK knows has a cache of mbufs.
    rte_thread_register();
    const auto wake = [](uint32_t /*events*/) {};
    poller.watch(nap_timer_.get(), EPOLLIN | EPOLLET, wake);
    if (has_interrupt()) poller.watch(port_.interrupt_descriptor(), EPOLLIN | EPOLLET, wake);
    poller.watch(port_.news_descriptor(), EPOLLIN | EPOLLET,
                 [this](uint32_t /*events*/) { client_timer_.schedule(kAtOnce); });
  }

  void update(TimePoint now) override {
    if (!client_timer_.fire(now)) return;
    client_timer_.schedule(now + kClientCheck);
    catch_up();
  }

  void catch_up() override {
    const auto client = port_.look_for_client();
    // The next client's first frames may be written before the link has heard of its abilities.
    front_.set_abilities(client.value_or(ClientAbilities{.mtu = front_.abilities().mtu}));
    if (std::exchange(has_client_, client.has_value()) == client.has_value()) return;
    ++client_changes_;
    if (!client) return log::info("{} has lost its client", port_.name());
    log::info("{} has a client, with MTU {} and {} offloads", port_.name(), client->mtu,
              client->takes_offloads ? "TCP" : "no");
  }

  TimePoint prepare_to_sleep(TimePoint now) override {
    if (std::exchange(was_active_, false)) active_at_ = now;
    // With frames unread, the link is holding back, and wakes by itself when it has room.
    if (!has_client_ || !unread_.empty()) return client_timer_.deadline();
    wants_interrupt_ = has_interrupt() && port_.set_interrupt(true);
    if (wants_interrupt_) {
      // What came before that raises none.
      fetch();
      if (!unread_.empty()) return kAtOnce;
    } else {
      nap(std::clamp((now - active_at_) / kQuietShare, kShortestNap, kLongestNap));
    }
    return client_timer_.deadline();
  }

  uint64_t missed_frames() override { return port_.missed_frames(); }

 private:
  bool has_interrupt() const { return port_.interrupt_descriptor() >= 0; }

  void fetch() {
    if (!has_client_ || !unread_.empty()) return;
    unread_ = port_.receive(burst_);
    if (unread_.empty()) return;
    was_active_ = true;
    if (std::exchange(wants_interrupt_, false)) port_.set_interrupt(false);
  }

  // The owner's own timeouts are whole milliseconds.
  void nap(Duration time) const {
    const itimerspec once{.it_interval = {}, .it_value = {.tv_sec = 0, .tv_nsec = time.count()}};
    ::timerfd_settime(nap_timer_.get(), 0, &once, nullptr);
  }

  ClientFront& front_;
  FileDescriptor nap_timer_;
  Eal eal_;
  Ethdev port_;

  Timer client_timer_;
  bool has_client_ = false;
  bool wants_interrupt_ = false;
  bool was_active_ = false;
  TimePoint active_at_{};

  std::array<rte_mbuf*, kBurst> burst_{};
  // The part of that which the link has yet to take.
  Mbufs unread_;

  // Not yet in the link's counters.
  uint64_t lost_to_absence_ = 0;
  uint64_t lost_to_fullness_ = 0;
  uint64_t client_changes_ = 0;
};

class EthdevFront final : public ClientFront {
 public:
  explicit EthdevFront(const EthdevConfig& config)
      : ClientFront(config.front, config.namespace_inode), queue_(config, *this) {}

  std::vector<FrontQueue*> queues() override { return {&queue_}; }
  // No ethdev can show its client a carrier.
  void set_carrier(bool /*carrier*/) override {}

 private:
  EthdevQueue queue_;
};

std::unique_ptr<Front> open(const EthdevConfig& config, log::Sink sink) {
  log::set_sink(std::move(sink), log::Level::kDebug);
  return std::make_unique<EthdevFront>(config);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Module ipoib_dpdk_module = {IPOIB_VERSION, open};

}  // namespace ipoib::dpdk
