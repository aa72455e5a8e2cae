// One host that keeps its link full, on a fabric with a rate.
#pragma once

#include "tests/sim/world.h"

namespace ipoib::sim {

class Load {
 public:
  Load(World& world, Node& sender) : world_(world), sender_(sender) {}

  // A flow that keeps `window` messages on their way, as TCP does. Returns its number.
  size_t add(const Node& to, const Message& message, size_t window);
  // So many on each of the sender's queues.
  void add_on_each_queue(const Node& to, Message message, size_t window, size_t flows = 1);

  void run_for(Duration time);
  // How long one more message takes meanwhile. Throws if it does not arrive.
  Duration time_to_deliver(const Node& to, const Message& message);

  // What has arrived since the start, or since forget_bytes().
  uint64_t bytes_of(size_t flow) const { return flows_.at(flow).bytes; }
  uint64_t bytes_at(const Node& to) const;
  void forget_bytes();

 private:
  struct Flow {
    HostId to;
    Message message;
    size_t window;
    std::deque<MessageId> on_the_way{};
    uint64_t bytes = 0;
  };

  void step();

  World& world_;
  Node& sender_;
  std::vector<Flow> flows_;
  uint16_t last_port_ = 1000;
};

// Draws a server, its clients and their flows, and checks shares, the delay of a sparse flow, and
// order. Throws a Violation.
void check_contention(uint64_t seed, bool is_traced);

}  // namespace ipoib::sim
