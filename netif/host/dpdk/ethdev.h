// One DPDK port with one queue each way, and what is peculiar to its driver. One thread uses it.
#pragma once

#include <mutex>

#include "datapath/os/event_fd.h"
#include "netif/host/dpdk/client_front.h"
#include "netif/host/dpdk/interrupt_gate.h"
#include "netif/host/dpdk/mbufs.h"

struct rte_eth_dev_info;

namespace ipoib::dpdk {

class Ethdev {
 public:
  // With no `spec`, it takes the one port that the EAL has found.
  Ethdev(const std::string& spec, std::optional<size_t> client_mtu);
  Ethdev(const Ethdev&) = delete;
  Ethdev& operator=(const Ethdev&) = delete;
  ~Ethdev();

  const std::string& name() const { return name_; }

  // Nothing while the port's link is down. The bursts may be used only while the last answer was
  // something.
  std::optional<ClientAbilities> look_for_client();
  // An event when that is worth asking again. Not every driver gives them.
  int news_descriptor() const { return news_.descriptor(); }

  Mbufs receive(Mbufs room) const;
  // Returns how many the port refused.
  size_t deliver(std::span<const HostFrame> frames) const;
  uint64_t missed_frames() const;

  // Negative if the port has no receive interrupt. It gives edges, and is never read.
  int interrupt_descriptor() const { return interrupt_descriptor_; }
  // False if that failed.
  bool set_interrupt(bool is_wanted);

 private:
  void make_pool(const rte_eth_dev_info& info);
  int start(const rte_eth_dev_info& info, bool with_interrupt);
  void listen_for_news(bool listens);
  void note_link_change();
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
  int interrupt_descriptor_ = -1;
  EventFd news_;
  InterruptGate gate_;

  // vhost's thread takes this before it frees a guest that has left.
  std::mutex guest_mutex_;
  uint64_t guest_features_ = 0;
};

}  // namespace ipoib::dpdk
