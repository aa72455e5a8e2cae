#include "tools/ipoibd/further_queues.h"

#include <fmt/core.h>
#include <poll.h>

#include "tools/ipoibd/open_adapter.h"
#include "tools/ipoibd/pacer.h"

namespace ipoib {
namespace {

void pin(pthread_t thread, unsigned cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (::pthread_setaffinity_np(thread, sizeof set, &set) != 0) {
    throw Error(
        fmt::format("cannot run on CPU {}; give --cpus only those that are online and that "
                    "'taskset -cp $$' lists",
                    cpu));
  }
}

}  // namespace

QueueThread::QueueThread(Port hca, FrontQueue& host, LinkConfig config, const EventFd& first_queue)
    : hca_(std::move(hca)), host_(host), link_(hca_, host, seated(std::move(config))) {
  hatch_.wake_first = [&first_queue] { first_queue.signal(); };
  hatch_.wake_further = [this] { bell_.signal(); };
  for (EventSource* source :
       std::array<EventSource*, 2>{hca_.management.get(), hca_.adapters[0].get()}) {
    poller_.watch(source->descriptor(), EPOLLIN,
                  [source](uint32_t) { source->clear_descriptor(); });
  }
  poller_.watch(host_.descriptor(), EPOLLIN | EPOLLET, [this](uint32_t) { host_.note_readable(); });
  poller_.watch(bell_.descriptor(), EPOLLIN, [this](uint32_t) { bell_.clear(); });
  thread_ = std::thread([this] { run(); });
}

QueueThread::~QueueThread() {
  must_end_ = true;
  bell_.signal();
  thread_.join();
}

LinkConfig QueueThread::seated(LinkConfig config) {
  config.seat.hatches = {&hatch_};
  return config;
}

void QueueThread::set_poll_mode(PollMode mode) {
  if (poll_mode_ == mode) return;
  poll_mode_ = mode;
  bell_.signal();
}

void QueueThread::visit(const std::function<void(const Link&)>& look) {
  visitor_ = &look;
  bell_.signal();
  visitor_.wait(&look);
}

void QueueThread::check() const {
  if (has_failed_) throw Error(failure_);
}

void QueueThread::run() {
  try {
    run_link();
  } catch (const std::exception& error) {
    failure_ = error.what();
    has_failed_ = true;
    hatch_.further_phase = Phase::kFinished;
    hatch_.wake_first();
  }
  // A report may still be asked for.
  for (receive_visitor(); !must_end_; receive_visitor()) {
    pollfd bell{bell_.descriptor(), POLLIN, 0};
    ::poll(&bell, 1, -1);
    bell_.clear();
  }
}

void QueueThread::run_link() {
  Pacer pacer;
  while (!link_.has_finished() && !must_end_) {
    receive_visitor();
    const TimePoint now = clock_now();
    Duration pause = 0s;
    if (link_.poll(now)) {
      pacer.note_work(now);
    } else if (!pacer.keeps_looking(poll_mode_, now)) {
      pause = link_.prepare_to_sleep(now) - now;
    }
    poller_.dispatch(pause);
  }
}

void QueueThread::receive_visitor() {
  const auto* look = visitor_.load();
  if (look == nullptr) return;
  (*look)(link_);
  visitor_ = nullptr;
  visitor_.notify_one();
}

FurtherQueues::FurtherQueues(const Options& options, const NetworkNamespace& place,
                             const LinkConfig& config, Front& front) {
  // QP1 is the first queue's.
  Options theirs = options;
  theirs.own_cm = false;
  for (FrontQueue* host : front.further_queues()) {
    const auto index = static_cast<unsigned>(threads_.size() + 1);
    LinkConfig own = config;
    own.seat = {index, options.queues};
    own.seed = hash_combine(config.seed, index);
    // No peer knows its QPN.
    own.datapath.datagram_receive_depth = 2;
    QueueThread& thread = threads_.emplace_back(open_adapter(theirs, place), *host, own, bell_);
    ::pthread_setname_np(thread.handle(), fmt::format("queue {}", index).c_str());
    if (!options.cpus.empty()) pin(thread.handle(), options.cpus.at(index));
  }
  if (!options.cpus.empty()) pin(::pthread_self(), options.cpus.front());
}

LinkConfig FurtherQueues::seated(LinkConfig config) {
  config.seat.count = static_cast<unsigned>(threads_.size() + 1);
  for (QueueThread& thread : threads_) config.seat.hatches.push_back(&thread.hatch());
  return config;
}

void FurtherQueues::follow(const Options& options) {
  for (QueueThread& thread : threads_) {
    thread.check();
    thread.set_poll_mode(options.poll);
  }
}

void FurtherQueues::visit_each(const std::function<void(const Link&)>& look) {
  for (QueueThread& thread : threads_) thread.visit(look);
}

}  // namespace ipoib
