#include "netif/runtime/runner.h"

#include <fmt/format.h>
#include <poll.h>

#include "datapath/os/thread.h"

namespace ipoib {

Runner::Runner() {
  poller_.watch(wake_.descriptor(), EPOLLIN, [this](uint32_t /*events*/) { wake_.clear(); });
  poller_.watch(calls_.descriptor(), EPOLLIN, [this](uint32_t /*events*/) {
    calls_.clear_descriptor();
    calls_.run();
  });
}

void Runner::start(Loop& loop, const std::string& name, std::optional<unsigned> cpu) {
  loop_ = &loop;
  thread_ = start_thread([this, name] {
    ::pthread_setname_np(::pthread_self(), name.c_str());
    run();
  });
  if (!cpu) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(*cpu, &set);
  if (::pthread_setaffinity_np(thread_.native_handle(), sizeof set, &set) != 0) {
    throw Error(
        fmt::format("cannot run on CPU {}; give --cpus only those that are online and that "
                    "'taskset -cp $$' lists",
                    *cpu));
  }
}

void Runner::stop() {
  if (!thread_.joinable()) return;
  post([this] { must_stop_ = true; });
  thread_.join();
}

void Runner::set_poll_mode(PollMode mode) {
  if (poll_mode_.exchange(mode) != mode) wake();
}

void Runner::run() {
  try {
    loop_->start(poller_);
    while (!must_stop_) poller_.dispatch(take_turn());
  } catch (const std::exception&) {
    loop_->fail();
  }
  // After a failure only calls are answered.
  for (calls_.run(); !must_stop_; calls_.run()) {
    pollfd calls{calls_.descriptor(), POLLIN, 0};
    ::poll(&calls, 1, -1);
    calls_.clear_descriptor();
  }
}

// How long the thread may then sleep.
Duration Runner::take_turn() {
  const TimePoint now = clock_now();
  if (loop_->poll(now)) {
    spin_until_ = now + kSpinTime;
    return 0s;
  }
  const PollMode mode = poll_mode_.load(std::memory_order_relaxed);
  if (mode == PollMode::kBusy) return 0s;
  if (mode == PollMode::kEvent || now >= spin_until_) return loop_->prepare_to_sleep(now) - now;
  // The program that will give us the next packet may need this very core.
  ::sched_yield();
  return 0s;
}

}  // namespace ipoib
