#include "datapath/channel.h"

namespace ipoib {

void Channel::run(const std::function<int()>& work, const std::function<void(int)>& done) {
  ++jobs_;
  run_job(services_.adapter, work, [this, done](int result) {
    --jobs_;
    services_.timer.schedule(kAtOnce);
    if (done) done(result);
  });
}

TimePoint Channel::watch(SendQueue& queue, Duration limit, const char* cause, TimePoint now) const {
  if (queue.state() != SendQueue::State::kFaulted && queue.outstanding() > 0 &&
      queue.watch(now, kWatchdogTick) >= limit) {
    services_.counters.add(Count::kTxWatchdogTimeouts);
    queue.fault(cause);
  }
  return queue.is_idle() ? kNever : now + kWatchdogTick;
}

void Channel::discard(SendQueue& queue) const {
  queue.drop_backlog(Drop::kTxFlushed);
  queue.reset();
  services_.reaper.remove(queue);
}

}  // namespace ipoib
