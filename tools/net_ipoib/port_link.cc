#include "tools/net_ipoib/port_link.h"

#include <rte_lcore.h>
#include <rte_version.h>

#include <random>

#include "datapath/os/thread.h"
#include "tools/ipoibd/open_front.h"
#include "tools/net_ipoib/attempt.h"

namespace ipoib::dpdk {
namespace {

// Processes often have ports of one name. ipoibctl knows the later ones as NAME-2 and so on.
constexpr unsigned kMaxNamesakes = 64;

LinkConfig link_config(const Options& options, const PortSettings& settings) {
  DatapathConfig datapath = options.datapath_config();
  // A DPDK peer can fill its whole send ring with short messages. Against a shallower ring, each
  // wait for room would end in another overrun.
  if (!options.receive_queue && datapath.connected_receive_depth != 0)
    datapath.connected_receive_depth = DatapathConfig().send_depth;
  return {.mode = options.mode,
          .pkey = options.pkey,
          .follows_group_mtu = false,
          // On any other, transmit bursts would keep the queue's thread from receiving.
          .accepting_queues = settings.receive_queues,
          .datapath = datapath,
          .seed = std::random_device()()};
}

// Returns an errno, of either sign, if it cannot. DPDK 22.11 and 23.11 share no call for this.
template <typename Work>
int run_on_control_thread(Work& work) {
#if RTE_VERSION >= RTE_VERSION_NUM(23, 11, 0, 0)
  const auto run = [](void* argument) -> uint32_t {
    (*static_cast<Work*>(argument))();
    return 0;
  };
  rte_thread_t thread{};
  const int result = rte_thread_create_control(&thread, "ipoib", run, &work);
  return result != 0 ? result : rte_thread_join(thread, nullptr);
#else
  const auto run = [](void* argument) -> void* {
    (*static_cast<Work*>(argument))();
    return nullptr;
  };
  pthread_t thread{};
  const int result = rte_ctrl_thread_create(&thread, "ipoib", nullptr, run, &work);
  return result != 0 ? result : ::pthread_join(thread, nullptr);
#endif
}

}  // namespace

// A thread starts on the CPUs of the one that makes it, and the caller may be an lcore.
std::unique_ptr<PortLink> PortLink::open(const std::string& device, const Options& options,
                                         PortSettings& settings, PortFront::Observer observer) {
  std::packaged_task<std::unique_ptr<PortLink>()> task([&] {
    return std::unique_ptr<PortLink>(new PortLink(device, options, settings, std::move(observer)));
  });
  if (const int result = run_on_control_thread(task))
    throw_system_error(std::abs(result), "start a thread", "raise the limit on tasks");
  return task.get_future().get();
}

PortLink::PortLink(const std::string& device, const Options& options, PortSettings& settings,
                   PortFront::Observer observer)
    : device_(device),
      log_sink_(named_sink(device)),
      options_(options),
      config_(link_config(options, settings)),
      port_(open_port(port_choice(options, NetworkNamespace::current()), options.queues,
                      commands_.recorder())),
      port_counters_(port_.management->name()),
      front_config_(front_config(options, port_.management->query_port(), namespace_label())),
      front_(front_config_, NetworkNamespace::current().inode(), std::move(observer)),
      driver_(std::move(port_), front_, config_) {
  log::set_thread_sink(log_sink_);
  if (settings.mac == Mac{}) settings.mac = front_config_.mac;
  front_.apply(settings);
  for (unsigned index = 0; index < options.queues; ++index)
    loops_.push_back(&driver_.share_queue(index));
  driver_.start_queues();
  driver_.catch_up_queues();
  driver_.start_control();
  driver_.with_interface([this](Interface& /*interface*/) { log::set_thread_sink(log_sink_); });
  if (listen(settings.namesake)) thread_ = start_thread([this] { serve(); });
}

void PortLink::leave() {
  stop_.signal();
  if (thread_.joinable()) thread_.join();
  commands_.stop_listening();
  driver_.with_interface([](Interface& interface) { interface.shut_down(clock_now()); });
  while (!driver_.status().has_finished) std::this_thread::sleep_for(1ms);
}

void PortLink::apply(const PortSettings& settings) {
  driver_.with_interface([&](Interface& interface) {
    front_.apply(settings);
    front_.update(interface, clock_now());
  });
  // The control thread takes a turn between two calls, in which it tells the queues.
  driver_.catch_up();
}

// A port works without ipoibctl, so no failure here is the program's concern.
bool PortLink::listen(unsigned& number) {
  const Subject subject{options_, config_, status_, driver_, front_, port_counters_, true};
  for (;; ++number) {
    listed_name_ = number == 1 ? device_ : fmt::format("{}-{}", device_, number);
    status_ = driver_.status();
    status_.place.name = listed_name_;
    try {
      commands_.serve(subject, [this](TimePoint /*now*/) { follow_link(); });
      if (number > 1) log::warning("ipoibctl knows this port as {}", listed_name_);
      return true;
    } catch (const Error& error) {
      if (dynamic_cast<const control::NameTaken*>(&error) != nullptr && number < kMaxNamesakes)
        continue;
      log::warning("ipoibctl will not see this port: {}", error.what());
      return false;
    }
  }
}

void PortLink::follow_link() {
  status_ = driver_.status();
  status_.place.name = listed_name_;
  commands_.follow_interface();
}

void PortLink::serve() {
  ::pthread_setname_np(::pthread_self(), "ipoib commands");
  log::set_thread_sink(log_sink_);
  bool is_stopping = false;
  try {
    poller_.watch(stop_.descriptor(), EPOLLIN, [&](uint32_t /*events*/) { is_stopping = true; });
    poller_.watch(commands_.descriptor(), EPOLLIN,
                  [this](uint32_t /*events*/) { commands_.poll(clock_now()); });
    poller_.watch(driver_.news().descriptor(), EPOLLIN, [this](uint32_t /*events*/) {
      driver_.news().clear();
      follow_link();
    });
    while (!is_stopping) {
      const TimePoint now = clock_now();
      if (now >= commands_.next_deadline()) commands_.poll(now);
      poller_.dispatch(commands_.next_deadline() - now);
    }
  } catch (const std::exception& error) {
    log::warning("ipoibctl no longer sees this port: {}", error.what());
    commands_.stop_listening();
  }
}

}  // namespace ipoib::dpdk
