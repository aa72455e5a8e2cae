#include "tools/libipoib-dpdk/embedded_link.h"

#include <csignal>
#include <random>

#include "tools/ipoibd/open_adapter.h"
#include "tools/ipoibd/open_front.h"

namespace ipoib {
namespace {

// The first may only clear the way for the second.
constexpr int kFruitlessTurns = 2;

// Threads that start meanwhile leave the program's signals to the program's threads.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

Port open_adapter_here(const Options& options) {
  const BlockedSignals blocked;
  return open_adapter(options, NetworkNamespace::current());
}

}  // namespace

EmbeddedLink::EmbeddedLink(const Options& options, rte_mempool& pool)
    : hca_(open_adapter_here(options)),
      port_(front_config(options, hca_.management->query_port()),
            options.guest_mtu.value_or(dpdk::kEthernetMtu), pool, *this),
      link_(hca_, port_,
            {.mode = options.mode, .pkey = options.pkey, .seed = std::random_device()()}) {
  poller_.watch(hca_.management->descriptor(), EPOLLIN, [this](uint32_t) { has_news_ = true; });
  poller_.watch(hca_.adapters[0]->descriptor(), EPOLLIN, [this](uint32_t) { has_news_ = true; });
  poller_.watch(bell_.descriptor(), EPOLLIN | EPOLLET, [](uint32_t) {});
  const BlockedSignals blocked;
  stand_in_ = std::thread([this] { stand_in(); });
  ::pthread_setname_np(stand_in_.native_handle(), "ipoib-stand-in");
}

EmbeddedLink::~EmbeddedLink() {
  port_.close();
  {
    const auto lock = take_link();
    guard([this] { link_.shut_down(clock_now()); });
    wake_stand_in();
  }
  stand_in_.join();
}

void EmbeddedLink::wait_for_carrier(Duration limit) {
  for (const TimePoint give_up_at = clock_now() + limit;; std::this_thread::sleep_for(1ms)) {
    const auto lock = take_link();
    take_turn(clock_now());
    wake_stand_in();
    if (failure_) throw Error(*failure_);
    if (link_.has_carrier()) return;
    if (clock_now() >= give_up_at) throw Error("no carrier: " + link_.control().why_no_carrier());
  }
}

void EmbeddedLink::set_member(const IpAddress& group, bool is_member) {
  const auto lock = take_link();
  port_.state().set_member(group, is_member);
  wake_stand_in();
}

Counters EmbeddedLink::counters() {
  const auto lock = take_link();
  return link_.counters();
}

void EmbeddedLink::run_for_receiver(bool wants_more) {
  std::unique_lock<std::mutex> lock;
  if (stand_in_is_at_work_.load(std::memory_order_relaxed)) {
    lock = relieve_stand_in();
  } else if (wants_more && waiting_.load(std::memory_order_relaxed) == 0) {
    lock = std::unique_lock(mutex_, std::try_to_lock);
  }
  if (!lock) return;
  take_turn(clock_now());
  note_burst();
}

size_t EmbeddedLink::run_for_sender(dpdk::Mbufs burst) {
  const auto lock = burst.empty() ? take_link() : relieve_stand_in();
  const TimePoint now = clock_now();
  port_.offer(burst);
  for (int fruitless = 0; port_.offered() > 0 && fruitless < kFruitlessTurns;) {
    const size_t before = port_.offered();
    take_turn(now);
    if (port_.offered() == before) ++fruitless;
  }
  if (!burst.empty()) note_burst();
  return port_.withdraw();
}

void EmbeddedLink::note_closing() {
  const auto lock = take_link();
  port_.detach();
}

std::unique_lock<std::mutex> EmbeddedLink::take_link() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock) return lock;
  ++waiting_;
  lock.lock();
  --waiting_;
  return lock;
}

// The stand-in may share the caller's CPU, and a thread that is preempted inside a mempool makes
// all others spin there. So the caller sleeps until the stand-in's turn is over, and it is the
// last.
std::unique_lock<std::mutex> EmbeddedLink::relieve_stand_in() {
  had_burst_.store(true, std::memory_order_relaxed);
  return take_link();
}

// This burst may be the last, and may have left work that the stand-in's timer does not cover.
void EmbeddedLink::note_burst() {
  had_burst_.store(true, std::memory_order_relaxed);
  wake_stand_in();
}

void EmbeddedLink::wake_stand_in() {
  if (std::exchange(stand_in_sleeps_, false)) bell_.signal();
}

template <typename Action>
void EmbeddedLink::guard(Action action) {
  if (failure_) return;
  try {
    action();
  } catch (const std::exception& error) {
    failure_ = error.what();
    port_.set_carrier(false);
    log::warning("{}", *failure_);
  }
}

bool EmbeddedLink::take_turn(TimePoint now) {
  bool worked = false;
  guard([&] {
    port_.update(link_, now);
    worked = link_.poll(now);
  });
  return worked;
}

void EmbeddedLink::stand_in() {
  for (Duration rest = 0s;;) {
    // Even while the bursts take every turn, somebody has to hear the adapter.
    poller_.dispatch(rest);
    const bool has_news = std::exchange(has_news_, false);
    const bool is_needed = !had_burst_.exchange(false, std::memory_order_relaxed);
    stand_in_is_at_work_.store(is_needed, std::memory_order_relaxed);
    rest = kHandover;
    if (!has_news && !is_needed) continue;

    const auto lock = take_link();
    stand_in_sleeps_ = false;
    if (has_news)
      guard([this] {
        hca_.management->clear_descriptor();
        hca_.adapters[0]->clear_descriptor();
      });
    if (is_needed) rest = take_turn_or_rest();
    const bool has_ended = failure_ || link_.has_finished();
    if (rest > 0s || has_ended) stand_in_is_at_work_.store(false, std::memory_order_relaxed);
    if (has_ended) return;
  }
}

// How long the stand-in may then wait.
Duration EmbeddedLink::take_turn_or_rest() {
  const TimePoint now = clock_now();
  if (take_turn(now)) return 0s;
  TimePoint deadline = now;
  guard([&] { deadline = link_.prepare_to_sleep(now); });
  stand_in_sleeps_ = deadline > now;
  return deadline - now;
}

}  // namespace ipoib
