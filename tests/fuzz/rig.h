// One production link on virtual time, with carrier, between a host and a peer that both take any
// packet as long as it is well formed.
#pragma once

#include "tests/fuzz/peer.h"

namespace ipoib::fuzz {

class Rig {
 public:
  static constexpr IpAddress kPeerIp = IpAddress::v4({10, 0, 0, 99});

  // It has two queues. `seed` chooses the order and the speed of its threads.
  explicit Rig(Mode mode, uint64_t seed = 0, const std::function<void(Port&)>& wrap = {});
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
  Peer peer;
};

// From 1 ms to 33 s.
inline Duration pause_of(const Step& step) { return 1ms * (1U << (step.options % 16U)); }

}  // namespace ipoib::fuzz
