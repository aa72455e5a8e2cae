// Two links in an active-backup bond, with a silent guest behind it.
#include "tests/engine/bridging.h"

namespace ipoib::sim {
namespace {

class Bond : public WithGuests {
 protected:
  void SetUp() override {
    set_bond(a, other, true);
    set_bond(other, a, false);
    guest = &add_guest(a);
    ASSERT_TRUE(talks(b.host, *guest));
    world.run_for(2s);
  }

  void set_bond(Node& port, const Node& sibling, bool is_active, uint32_t gains = 0) {
    HostState state = port.host.state;
    state.bond = {is_active, {guids.at(sibling.id)}, gains};
    port.host.set_state(state);
    world.settle();
  }

  void fail_over() {
    World::kill(a);
    other.host.take_in(*guest);
    set_bond(other, a, true);
    world.run_for(1s);
  }

  // The peer has no timers, so only an announcement can tell it.
  void expect_peer_to_reach_guest() {
    for (const bool v6 : {false, true})
      EXPECT_TRUE(delivers(b.host, *guest, {.to = guest->address(v6)}, 1s)) << v6;
  }

  static Guid guid_of(const Node& node) { return node.interface().address().id.gid.guid(); }

  Node& other = add(in_mode(GetParam()));
  std::map<HostId, Guid> guids{{a.id, guid_of(a)}, {other.id, guid_of(other)}};
  Host* guest = nullptr;
};
INSTANTIATE_TEST_SUITE_P(, Bond, kBothModes, mode_name);

TEST_P(Bond, TheNewPortFindsTheGuestAndItsGroups) {
  guest->join(kGroupV4);
  world.settle();
  fail_over();
  expect_peer_to_reach_guest();
  world.run_for(1s);
  EXPECT_TRUE(delivers(b.host, *guest, {.to = kGroupV4}));
}

TEST_P(Bond, SoDoesOneThatStartedAfterTheGuestWasAnnounced) {
  World::kill(other);
  world.start(other);
  world.run_for(1s);
  ASSERT_EQ(other.interface().neighbours().find(guest->address()), nullptr);
  set_bond(a, other, true, 1);
  world.run_for(2s);
  fail_over();
  expect_peer_to_reach_guest();
}

TEST_P(Bond, AndAPrimaryPortThatTheBondReturnsToAsItStarts) {
  World::kill(other);
  world.start(other);
  world.settle();
  other.host.take_in(*guest);
  // Its bridge port is still there.
  a.host.removed_macs.clear();
  set_bond(other, a, true);
  set_bond(a, other, false, 1);
  world.run_for(1s);
  World::kill(a);
  expect_peer_to_reach_guest();
}

TEST_P(Bond, AndOneWhoseQueueStartsOnlyAfterTheBondHasMoved) {
  const auto set_running = [&](bool is_running) {
    HostState state = other.host.state;
    state.is_running = is_running;
    other.host.set_state(state);
    world.run_for(2s);
  };
  set_running(false);
  other.host.refuses_frames = true;
  fail_over();
  other.host.refuses_frames = false;
  set_running(true);
  expect_peer_to_reach_guest();
}

TEST_P(Bond, TheActivePortTakesBackWhatAReturningOneClaims) {
  // A daemon that thaws sends what the bond gave it before it moved.
  const HostState own = other.host.state;
  other.host.state.addresses = guest->state.addresses;
  other.host.ask_for(guest->address());
  other.host.state = own;
  world.settle();
  ASSERT_FALSE(delivers(b.host, *guest, {.to = guest->address()}, 1s));
  set_bond(a, other, true, 1);
  expect_peer_to_reach_guest();
}

TEST_P(Bond, TheSearchForGuestsThatHaveGoneEnds) {
  World::kill(a);
  set_bond(other, a, true);
  world.run_for(5s);
  const uint64_t questions = other[Count::kRxGenerated];
  world.run_for(1min);
  EXPECT_EQ(other[Count::kRxGenerated], questions);
}

TEST_P(Bond, APortHasItsSpeedOnlyWhileItIsActive) {
  EXPECT_EQ(a.host.speed, 100'000U);
  world.set_cable(a, false);
  world.run_for(1s);
  EXPECT_EQ(a.host.speed, 0U);
  world.set_cable(a, true);
  world.run_for(1s);
  EXPECT_EQ(a.host.speed, 100'000U);
}

}  // namespace
}  // namespace ipoib::sim
