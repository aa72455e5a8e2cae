// A link in a DPDK program's process. The program's own bursts take the queue's turns.
#pragma once

#include "netif/host/dpdk/ring_port.h"
#include "netif/runtime/driver.h"
#include "tools/ipoibd/options.h"

namespace ipoib {

class EmbeddedLink : private dpdk::RingPort::Owner {
 public:
  EmbeddedLink(const Options& options, rte_mempool& pool);
  ~EmbeddedLink() override;

  uint16_t id() const { return front_.port.id(); }
  // Throws the reason if there is none by then.
  void wait_for_carrier(Duration limit);
  void set_member(const IpAddress& group, bool is_member);
  Counters counters() { return driver_.counters(); }

 private:
  struct RingFront final : dpdk::ClientFront {
    RingFront(const FrontConfig& config, rte_mempool& pool, Owner& owner)
        : ClientFront(config, 0), port(config, pool, owner) {}

    std::vector<FrontQueue*> queues() override { return {&port}; }
    void set_carrier(bool carrier) override { port.set_carrier(carrier); }
    void note_loss(const std::exception_ptr& cause) override;

    dpdk::RingPort port;
  };

  EmbeddedLink(const Options& options, rte_mempool& pool, Port port);

  void run_for_receiver(bool wants_more) override;
  size_t run_for_sender(dpdk::Mbufs burst) override;
  void note_closing() override;

  // Null until the link runs. A port that is closed sooner calls note_closing() all the same.
  SharedLoop* queue_ = nullptr;
  RingFront front_;
  Driver driver_;
};

}  // namespace ipoib
