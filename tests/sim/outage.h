// One outage under a stream of messages, and the promise that traffic returns at once, in order.
#pragma once

#include "tests/sim/world.h"

namespace ipoib::sim {

inline constexpr Duration kRecoveryLimit = 1s;

// A node's own host, or one of its guests.
struct Place {
  Node& node;
  Host& host;
};

struct Outage {
  enum class Kind { kCable, kDown, kKill, kStop };

  Kind kind = Kind::kCable;
  bool strikes_sender = false;
  Duration length{};
  // Beside its own two, the receiver answers for this many, of both families.
  size_t proxied_addresses = 0;
  // If not, the stream starts only when the outage ends.
  bool has_traffic = true;
  // For a cable: QP1 stays deaf for a while after it is back. The limit then runs from carrier.
  bool loses_dreqs = false;
  // The other end's daemon is killed and started again as the outage begins.
  bool hides_a_restart = false;
};

std::string to_string(const Outage& outage);

// The sender keeps every MAC that it has learnt, and never asks again. Throws unless each flow
// keeps its order, and all that is sent from kRecoveryLimit after the outage arrives.
void check_recovery(World& world, const Place& sender, const Place& receiver, const Outage& outage);

}  // namespace ipoib::sim
