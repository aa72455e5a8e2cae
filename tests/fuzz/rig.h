// One production link on virtual time, with carrier, between a host and a peer that both take any
// packet as long as it is well formed.
#pragma once

#include "tests/fuzz/peer.h"

namespace ipoib::fuzz {

// The simulator's host, but for what it receives: that one insists on packets that were sent.
class TolerantHost final : public HostPort {
 public:
  explicit TolerantHost(sim::Host& host) : host_(host) {}

  bool receive(PacketPool& pool, PacketList& frames, Counters& counters) override {
    return host_.receive(pool, frames, counters);
  }
  size_t deliver(std::span<const HostFrame> frames) override;
  void set_carrier(bool carrier) override { host_.set_carrier(carrier); }
  void set_mtu(size_t mtu) override { host_.set_mtu(mtu); }
  std::optional<IpAddress> neighbour_at(const Mac& mac) override { return host_.neighbour_at(mac); }
  void note_membership_report() override {}

 private:
  sim::Host& host_;
};

class Rig {
 public:
  static constexpr IpAddress kPeerIp = IpAddress::v4({10, 0, 0, 99});

  // Puts something between the link and its management port.
  using Wrapper = std::function<std::unique_ptr<ManagementPort>(std::unique_ptr<ManagementPort>)>;

  explicit Rig(Mode mode, const Wrapper& wrap = {});
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig() { sim::World::kill(node); }

  // Tells the link and its host of the peer.
  void introduce();
  // The peer opens a connection.
  void connect();
  // The host sends the peer a UDP packet of up to 64 KiB, by a scale of 0 to 255.
  void send_to_peer(uint8_t scale);

  // Each checks the link's books afterwards.
  void run_for(Duration time);
  void settle() { run_for(0s); }
  // Outlasts every retry. The link must then be at rest, and able to stop.
  void finish();

  sim::World world;
  sim::Node& node;

 private:
  const sim::Node& start(const Wrapper& wrap);

  TolerantHost host_{node.host};

 public:
  Peer peer;
};

// From 1 ms to 33 s.
inline Duration pause_of(const Step& step) { return 1ms * (1U << (step.options % 16U)); }

}  // namespace ipoib::fuzz
