// One packet queue: a queue of the host side, an adapter context, and the send and receive paths
// between them. All of a link's queues are alike, and each has a thread. It makes no system call of
// its own, reads no clock, and shares only its rings.
//
// Its owner calls poll() for as long as it finds work, and prepare_to_sleep() before it waits.
#pragma once

#include "netif/rx/receiver.h"
#include "netif/tx/scheduler.h"

namespace ipoib {

class Queue final : private ConnectionTable::Owner {
 public:
  Queue(Adapter& adapter, HostQueue& host, std::deque<QueueRings>& rings, unsigned index,
        const DatapathConfig& config, uint64_t seed);
  ~Queue() override;

  // One turn, in which each kind of work has a bounded share. True if there was any.
  bool poll(TimePoint now);
  // The owner may then sleep until the returned time, or until the adapter's descriptor becomes
  // readable, the host has a new frame, or the queue's Waker is called.
  TimePoint prepare_to_sleep(TimePoint now);

  // Packets that have been read from the host and not yet posted.
  size_t backlog() const { return scheduler_.backlog() + datapath_.backlog(); }
  const Counters& counters() const { return counters_; }
  Datapath& datapath() { return datapath_; }
  const HopCache& hops() const { return hops_; }
  ConnectionTable& connections() { return connections_; }

 private:
  void send_cm(CmPacket packet) override;
  void forget_kernel_exchange(uint32_t id) override {
    rings_.requests.send(ForgetKernelExchange{id});
  }
  std::optional<Qpn> endpoint_with(Qpn qpn) const override { return view_.endpoint_with(qpn); }

  bool handle_adapter_events(TimePoint now);
  bool handle_messages(TimePoint now);
  void apply(const LinkSnapshot& snapshot, TimePoint now);
  void apply(const PortOpened& opened, TimePoint now);
  void apply(const PortClosed& closed, TimePoint now);
  void apply(const QkeyUpdate& update, TimePoint now);
  void apply(const AttachGroup& request, TimePoint now);
  void apply(const DetachGroup& request, TimePoint now);
  void apply(const EndpointUpdate& update, TimePoint now);
  void apply(const CmDatagram& datagram, TimePoint now);
  void follow_pkey(TimePoint now);
  void report_progress();
  bool has_ended(Phase phase) const;

  Adapter& adapter_;
  QueueRings& rings_;
  Counters counters_;
  Datapath datapath_;
  LinkView view_;
  QueueContext context_;
  ConnectionTable connections_;
  HopCache hops_;
  Scheduler scheduler_;
  Receiver receiver_;

  // Empty while the port is closed.
  std::optional<PortOpened> port_;
  std::optional<uint32_t> qkey_;
  // They wait for what the connections have left in the receive CQ.
  std::vector<CmPacket> fence_replies_;
  // Of the current turn.
  TimePoint now_{};
  Phase ended_phase_ = Phase::kRunning;
};

}  // namespace ipoib
