#include "netif/runtime/driver.h"

namespace ipoib {

Driver::Driver(Port port, Front& front, const LinkConfig& config)
    : port_(std::move(port)),
      front_(front),
      host_queues_(front.queues()),
      queue_runners_(host_queues_.size()),
      link_(
          *port_.management, front, [this] { control_runner_.wake(); }, queue_parts(), config),
      pinned_(pinned_memory(config.datapath, queue_count(), port_.adapters.front()->limits())),
      control_(link_.interface(), *port_.management, front, news_) {
  for (unsigned index = 0; index < queue_count(); ++index) {
    queue_loops_.emplace_back(link_.queues()[index], *port_.adapters[index], *host_queues_[index],
                              control_runner_, control_);
  }
}

// The control thread stops last, since it writes the queues' log lines.
Driver::~Driver() {
  for (Runner& runner : queue_runners_) runner.stop();
  control_runner_.stop();
}

std::vector<QueueParts> Driver::queue_parts() {
  std::vector<QueueParts> parts;
  parts.reserve(queue_count());
  for (unsigned index = 0; index < queue_count(); ++index) {
    parts.push_back({*port_.adapters.at(index), *host_queues_[index],
                     [&runner = queue_runners_[index]] { runner.wake(); }});
  }
  return parts;
}

SharedLoop& Driver::share_queue(unsigned index) {
  return shared_loops_.try_emplace(index, queue_loops_[index], queue_runners_[index]).first->second;
}

void Driver::start_queues(std::span<const unsigned> cpus) {
  for (unsigned index = 0; index < queue_count(); ++index) {
    const auto shared = shared_loops_.find(index);
    Loop& loop =
        shared != shared_loops_.end() ? static_cast<Loop&>(shared->second) : queue_loops_[index];
    queue_runners_[index].start(loop, fmt::format("ipoib queue {}", index),
                                cpus.empty() ? std::nullopt : std::optional(cpus[index]));
  }
}

void Driver::set_poll_mode(PollMode mode) {
  for (Runner& runner : queue_runners_) runner.set_poll_mode(mode);
}

void Driver::catch_up() {
  front_.catch_up();
  control_runner_.call([this] { control_.follow_front(clock_now()); });
}

void Driver::catch_up_queues() {
  for (unsigned index = 0; index < queue_count(); ++index) {
    with_queue(index, [](Queue& /*queue*/, FrontQueue& host) { host.catch_up(); });
  }
}

void Driver::lose() {
  control_runner_.call([this, cause = std::current_exception()] { control_.lose(cause); });
}

Counters Driver::counters() {
  Counters sum = with_interface([](Interface& interface) { return interface.counters(); });
  for (unsigned index = 0; index < queue_count(); ++index) {
    sum += with_queue(index, [](Queue& queue, FrontQueue& /*host*/) { return queue.counters(); });
  }
  return sum;
}

}  // namespace ipoib
