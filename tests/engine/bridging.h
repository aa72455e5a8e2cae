// Two links, and short ways to put guests behind them.
#pragma once

#include "tests/engine/scene.h"

namespace ipoib::sim {

class WithGuests : public InBothModes {
 protected:
  void TearDown() override {
    world.run_for(10s);
    expect_all_at_rest();
  }

  bool delivers(Host& from, const Host& to, const Message& message, Duration limit = 0s) {
    const MessageId id = from.send(message);
    return world.run_until([&] { return world.ledger().has_arrived(id, to.id()); }, limit);
  }

  bool talks(Host& from, const Host& to) {
    return std::ranges::all_of(std::array{false, true}, [&](bool v6) {
      return world.resolve(from, to.address(v6)) && delivers(from, to, {.to = to.address(v6)}, 1s);
    });
  }

  Host& add_guest(Node& node) {
    Host& guest = world.add_guest(node);
    world.run_for(2s);
    return guest;
  }

  static bool is_in(const Node& node, const IpAddress& address) {
    const Group* group = group_of(node, address);
    return group != nullptr && group->membership == Group::Membership::kAttached;
  }

  Node& a = add(in_mode(GetParam()));
  Node& b = add(in_mode(GetParam()));
};

}  // namespace ipoib::sim
