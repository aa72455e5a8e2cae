// An ethdev port in the link's own process. Its owner runs the link inside the port's bursts.
//
// DPDK's public API can make a port only out of rings, with callbacks before them. A frame for the
// program waits in the receive ring. A frame from the program is copied in the callback, before it
// reaches the send ring, which so holds only mbufs that are spent, as a NIC's does.
#pragma once

#include "netif/host/dpdk/client_front.h"
#include "netif/host/dpdk/mbufs.h"

struct rte_ring;
struct rte_eth_rxtx_callback;

namespace ipoib::dpdk {

class RingPort final : public FrontQueue {
 public:
  static constexpr unsigned kRingSize = 1024;

  // The program's threads make these calls, so the owner must keep them apart.
  class Owner : public NonMovable {
   public:
    // After each receive burst. If it `wants_more`, it has emptied the receive ring.
    virtual void run_for_receiver(bool wants_more) = 0;
    // Returns how many of them the link took, by way of offer() and withdraw().
    virtual size_t run_for_sender(Mbufs burst) = 0;
    // The port is about to go. Call detach().
    virtual void note_closing() = 0;
  };

  RingPort(const FrontConfig& config, rte_mempool& pool, Owner& owner);
  ~RingPort() override { close(); }

  uint16_t id() const { return id_; }
  // From any thread. The next turn shows it to the program.
  void set_carrier(bool carrier);

  // read_frames() takes frames from this burst, until withdraw() says how many it took.
  void offer(Mbufs burst);
  size_t offered() const { return offered_.size(); }
  size_t withdraw();

  // Takes the port from DPDK, unless the program already has.
  void close();
  void detach();

  void watch(Poller& poller) override;
  void update(TimePoint now) override;
  void note_failure() override;
  bool read_frames(size_t ring, size_t bytes, PacketPool& pool, PacketList& frames,
                   Counters& counters) override;
  size_t write_frames(std::span<const HostFrame> frames) override;

 private:
  struct FreeRing {
    void operator()(rte_ring* ring) const;
  };
  using OwnedRing = std::unique_ptr<rte_ring, FreeRing>;

  OwnedRing make_ring(std::string_view suffix) const;
  void attach(const Mac& address);

  std::string name_;
  rte_mempool& pool_;
  Owner& owner_;
  OwnedRing received_;
  OwnedRing spent_;
  uint16_t id_ = 0;
  bool is_made_ = false;
  // Both null once the port is closed.
  const rte_eth_rxtx_callback* after_receive_ = nullptr;
  const rte_eth_rxtx_callback* before_send_ = nullptr;

  std::atomic<bool> has_carrier_ = false;
  EventFd carrier_change_;
  bool shows_carrier_ = false;
  Mbufs offered_;
  size_t taken_ = 0;
  // Not yet in the link's counters.
  uint64_t lost_to_fullness_ = 0;
};

}  // namespace ipoib::dpdk
