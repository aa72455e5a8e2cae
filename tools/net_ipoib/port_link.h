// A port's link, with its threads and its control socket. It has a fixed number of queues.
#pragma once

#include "netif/host/dpdk/pmd/port_front.h"
#include "tools/ipoibd/commands.h"

namespace ipoib::dpdk {

class PortLink {
 public:
  // Its threads run where DPDK's control threads do. If `settings` has no MAC, it gets the link's.
  static std::unique_ptr<PortLink> open(const std::string& device, const Options& options,
                                        PortSettings& settings, PortFront::Observer observer);

  PortLink(const PortLink&) = delete;
  PortLink& operator=(const PortLink&) = delete;
  ~PortLink() { leave(); }

  // Sends what it has read, and leaves the fabric. Its counters are then final.
  void leave();
  // After leave(). ipoibctl may have changed it.
  Mode mode() const { return options_.mode; }

  // Any thread may use these, and the Driver's calls.
  Driver& driver() { return driver_; }
  PortQueue& queue(unsigned index) { return front_.queue(index); }
  SharedLoop& loop(unsigned index) { return *loops_[index]; }
  // Returns once every queue knows.
  void apply(const PortSettings& settings);

 private:
  PortLink(const std::string& device, const Options& options, PortSettings& settings,
           PortFront::Observer observer);

  bool listen(unsigned& number);
  void follow_link();
  void serve();

  const std::string device_;
  const log::Sink log_sink_;
  Options options_;
  const LinkConfig config_;
  Commands commands_;
  // Until the driver has it.
  Port port_;
  const verbs::PortCounters port_counters_;
  const FrontConfig front_config_;
  PortFront front_;
  Driver driver_;
  std::vector<SharedLoop*> loops_;

  // Once the thread that answers ipoibctl runs, these are its own, as are the options.
  std::string listed_name_;
  LinkStatus status_;
  Poller poller_;
  EventFd stop_;
  std::thread thread_;
};

}  // namespace ipoib::dpdk
