// A link in a DPDK program's process. The program's own bursts take the link's turns, so a packet
// stays on one core. When they pause, a stand-in thread takes the turns, and sleeps as ipoibd does.
// One mutex lets one thread at a time be the link's.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "datapath/os/event_fd.h"
#include "datapath/os/poller.h"
#include "netif/host/dpdk/ring_port.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

class EmbeddedLink : private dpdk::RingPort::Owner {
 public:
  // The stand-in takes over after a pause of between one and two of these.
  static constexpr Duration kHandover = 1ms;

  EmbeddedLink(const Options& options, rte_mempool& pool);
  ~EmbeddedLink() override;

  uint16_t id() const { return port_.id(); }
  // Throws the reason if there is none by then.
  void wait_for_carrier(Duration limit);
  void set_member(const IpAddress& group, bool is_member);
  Counters counters();

 private:
  enum class Source : uint64_t { kAdapter, kBell };

  void run_for_receiver(bool wants_more) override;
  size_t run_for_sender(dpdk::Mbufs burst) override;
  void note_closing() override;

  std::unique_lock<std::mutex> take_link();
  std::unique_lock<std::mutex> relieve_stand_in();
  void note_burst();
  void wake_stand_in();
  // Keeps what the link throws, after which it takes no more turns.
  template <typename Action>
  void guard(Action action);
  bool take_turn(TimePoint now);
  void stand_in();
  Duration take_turn_or_rest();

  std::mutex mutex_;
  // How many threads want the mutex. One that only polls makes way for them.
  std::atomic<unsigned> waiting_ = 0;
  std::atomic<bool> had_burst_ = false;
  std::atomic<bool> stand_in_is_at_work_ = false;
  bool has_news_ = false;
  bool stand_in_sleeps_ = false;
  std::optional<std::string> failure_;

  Port hca_;
  dpdk::RingPort port_;
  Link link_;
  EventFd bell_;
  Poller poller_;
  std::thread stand_in_;
};

}  // namespace ipoib
