// The daemon's DPDK port, and what is peculiar to its driver. It has one queue each way, but with
// vhost as many as the guest has. Only vhost may be used by several threads.
#pragma once

#include <bitset>
#include <deque>
#include <mutex>

#include "datapath/os/event_fd.h"
#include "netif/host/dpdk/client_front.h"
#include "netif/host/dpdk/interrupt_gate.h"
#include "netif/host/dpdk/mbufs.h"

struct rte_eth_dev_info;

namespace ipoib::dpdk {

class Ethdev {
 public:
  // DPDK's vhost refuses a guest with more.
  static constexpr uint16_t kMaxGuestQueues = 128;

  // The queues that the client uses, by number.
  struct ActiveQueues {
    std::vector<uint16_t> from_client;
    std::vector<uint16_t> to_client;
  };

  // With no `spec`, it takes the one port that the EAL has found.
  Ethdev(const std::string& spec, std::optional<size_t> client_mtu, unsigned threads);
  Ethdev(const Ethdev&) = delete;
  Ethdev& operator=(const Ethdev&) = delete;
  ~Ethdev();

  const std::string& name() const { return name_; }

  // Nothing while the port's link is down. The bursts may be used only while the last answer was
  // something.
  std::optional<ClientAbilities> look_for_client();
  ActiveQueues active_queues();
  // An event when those two are worth asking again. Not every driver gives them.
  int news_descriptor(unsigned thread) const { return news_[thread].descriptor(); }

  uint16_t queue_count() const { return static_cast<uint16_t>(send_mutexes_.size()); }
  // One thread reads each queue, and any may write to it.
  Mbufs receive(uint16_t queue, Mbufs room) const;
  // Returns how many the port refused.
  size_t deliver(uint16_t queue, std::span<const HostFrame> frames);
  uint64_t missed_frames() const;

  bool has_interrupts() const { return has_interrupts_; }
  // It gives edges, and is never read.
  int interrupt_descriptor(uint16_t queue) const;
  // False if that failed.
  bool set_interrupt(uint16_t queue, bool is_wanted);

 private:
  void make_pool(const rte_eth_dev_info& info);
  int start(const rte_eth_dev_info& info, bool with_interrupt);
  void listen_for_news(bool listens);
  void note_link_change();
  void note_queue_changes();
  void forget_guest_queues();
  bool has_link() const;
  ClientAbilities abilities();
  void close() const;

  uint16_t id_;
  std::string name_;
  std::optional<size_t> client_mtu_;
  bool is_vhost_ = false;
  bool is_memif_ = false;
  bool can_segment_ = false;
  Segmenter segmenter_ = Segmenter::kNic;
  rte_mempool* pool_ = nullptr;
  bool has_interrupts_ = false;
  std::deque<std::mutex> send_mutexes_;
  std::deque<EventFd> news_;
  InterruptGate gate_;

  // vhost's thread takes this before it frees a guest that has left.
  std::mutex guest_mutex_;
  uint64_t guest_features_ = 0;
  // It takes this one while it holds the locks of the guest's rings, so no call into vhost that
  // takes those may be made under it.
  std::mutex queues_mutex_;
  std::bitset<kMaxGuestQueues> guest_sends_on_;
  std::bitset<kMaxGuestQueues> guest_receives_on_;
};

}  // namespace ipoib::dpdk
