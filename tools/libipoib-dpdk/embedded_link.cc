#include "tools/libipoib-dpdk/embedded_link.h"

#include <random>

#include "tools/ipoibd/open_front.h"

namespace ipoib {
namespace {

// A turn may only reap completions, so one more is allowed before the burst gives up.
constexpr int kFruitlessTurns = 2;

}  // namespace

EmbeddedLink::EmbeddedLink(const Options& options, rte_mempool& pool)
    : EmbeddedLink(options, pool, open_port(port_choice(options, NetworkNamespace::current()), 1)) {
}

EmbeddedLink::EmbeddedLink(const Options& options, rte_mempool& pool, Port port)
    : front_(front_config(options, port.management->query_port(), namespace_label()), pool, *this),
      driver_(std::move(port), front_,
              {.mode = options.mode, .pkey = options.pkey, .seed = std::random_device()()}) {
  front_.set_abilities(
      {.mtu = static_cast<uint16_t>(options.guest_mtu.value_or(dpdk::kEthernetMtu))});
  SharedLoop& queue = driver_.share_queue(0);
  driver_.start_queues();
  driver_.start_control();
  queue_ = &queue;
}

void EmbeddedLink::RingFront::note_loss(const std::exception_ptr& cause) {
  try {
    std::rethrow_exception(cause);
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

EmbeddedLink::~EmbeddedLink() {
  front_.port.close();
  driver_.with_interface([](Interface& interface) { interface.shut_down(clock_now()); });
  while (!driver_.status().has_finished) std::this_thread::sleep_for(1ms);
}

void EmbeddedLink::wait_for_carrier(Duration limit) {
  for (const TimePoint give_up_at = clock_now() + limit;; std::this_thread::sleep_for(1ms)) {
    const LinkStatus status = driver_.status();
    if (status.loss) std::rethrow_exception(status.loss);
    if (status.has_carrier) break;
    if (clock_now() < give_up_at) continue;
    const std::string reason = driver_.with_interface(
        [](Interface& interface) { return interface.control().why_no_carrier(); });
    if (!reason.empty()) throw Error("no carrier: " + reason);
  }
  // So that the port shows it, and the queue knows it.
  driver_.with_queue(
      0, [this](Queue& /*queue*/, FrontQueue& /*host*/) { queue_->take_turn(clock_now()); });
}

void EmbeddedLink::set_member(const IpAddress& group, bool is_member) {
  driver_.with_interface([&](Interface& /*interface*/) { front_.set_member(group, is_member); });
}

void EmbeddedLink::run_for_receiver(bool wants_more) {
  const auto lock = queue_->try_lock_for_burst(wants_more);
  if (!lock) return;
  queue_->take_turn(clock_now());
  queue_->end_burst();
}

size_t EmbeddedLink::run_for_sender(dpdk::Mbufs burst) {
  const auto lock = burst.empty() ? queue_->lock() : queue_->lock_for_burst();
  const TimePoint now = clock_now();
  dpdk::RingPort& port = front_.port;
  port.offer(burst);
  for (int fruitless = 0; port.offered() > 0 && fruitless < kFruitlessTurns;) {
    const size_t before = port.offered();
    queue_->take_turn(now);
    if (port.offered() == before) ++fruitless;
  }
  if (!burst.empty()) queue_->end_burst();
  return port.withdraw();
}

void EmbeddedLink::note_closing() {
  const auto lock = queue_ != nullptr ? queue_->lock() : SharedLoop::Lock();
  front_.port.detach();
}

}  // namespace ipoib
