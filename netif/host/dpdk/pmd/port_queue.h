// One queue of the link as the ethdev sees it. It reads the transmit queue of its number, and
// writes to whichever receive queue RSS picks. Whoever has the link's queue makes every call.
#pragma once

#include "netif/host/dpdk/pmd/rss.h"
#include "netif/host/dpdk/pmd/rx_queue.h"
#include "netif/host/dpdk/pmd/tx_queue.h"
#include "netif/host/front.h"

namespace ipoib::dpdk {

// All is empty while the port is stopped.
struct Wiring {
  // Null if the port has fewer.
  TxQueue* tx = nullptr;
  std::vector<RxQueue*> rx{};
  // Null if no packet is hashed.
  std::shared_ptr<const Rss> rss{};
  // RTE_ETH_RX_OFFLOAD_ flags.
  uint64_t rx_offloads = 0;
};

class PortQueue final : public FrontQueue {
 public:
  // For so long after a receive burst, transmit bursts leave the receiving to the next one.
  static constexpr Duration kReceiversLead = 1ms;

  PortQueue(unsigned index, unsigned count) : index_(index), is_alone_(count == 1) {}

  void connect(Wiring wiring, HostMemory& memory);
  void set_rss(std::shared_ptr<const Rss> rss) { wiring_.rss = std::move(rss); }

  // Around the turns of a burst. In between, frames for this queue's own receive queue go straight
  // into `room`, and end_burst() returns how many.
  void begin_rx_burst(Mbufs room, TimePoint now);
  void begin_tx_burst(TimePoint now);
  size_t end_burst();

  void watch(Poller& /*poller*/) override {}
  bool read_frames(size_t ring, size_t bytes, PacketPool& pool, PacketList& frames,
                   Counters& counters) override;
  size_t receive_room() const override { return receive_room_; }
  bool has_rss() const override { return true; }
  size_t write_frames(std::span<const HostFrame> frames) override;
  std::optional<Count> refusal_cause() const override {
    return wiring_.rx.empty() ? Count::kRxClientAbsent : Count::kRxClientFull;
  }

 private:
  Bytes join(std::span<const Bytes> pieces);
  Mbufs allocate_for(size_t frames);
  RxMeta describe(Bytes frame) const;

  const unsigned index_;
  const bool is_alone_;
  Wiring wiring_;
  HostMemory* memory_ = nullptr;

  size_t receive_room_ = SIZE_MAX;
  Mbufs room_;
  size_t filled_ = 0;
  TimePoint receiver_is_due_until_{};
  std::vector<uint8_t> joined_ = std::vector<uint8_t>(PacketPool::kLargeFrame);
};

}  // namespace ipoib::dpdk
