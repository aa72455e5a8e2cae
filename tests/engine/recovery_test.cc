// After an outage, traffic returns within a second and in order. The simulator draws more of these.
#include "tests/engine/scene.h"
#include "tests/sim/outage.h"

namespace ipoib::sim {
namespace {

using Kind = Outage::Kind;

class Recovery : public InBothModes {
 protected:
  void expect_to_recover(const Outage& outage) {
    EXPECT_NO_THROW(check_recovery(world, {a, a.host}, {b, b.host}, outage)) << to_string(outage);
  }

  void restart(Node& node) {
    World::kill(node);
    world.start(node);
  }

  // b answers for them, and a has resolved them.
  std::vector<IpAddress> proxy_for_many() {
    std::vector<IpAddress> addresses;
    for (uint8_t number = 1; number <= 40; ++number) {
      b.host.proxy_for(addresses.emplace_back(IpAddress::v4({10, 200, 0, number})));
      EXPECT_TRUE(world.resolve(a, addresses.back()));
    }
    return addresses;
  }

  Node& a = add(in_mode(GetParam()));
  Node& b = add(in_mode(GetParam()));
};
INSTANTIATE_TEST_SUITE_P(, Recovery, kBothModes, mode_name);

TEST_P(Recovery, H10_AfterAFlapOfAnyLength) {
  for (const bool loses_dreqs : {false, true}) {
    for (Duration length = 10ms; length < 3min; length = length * 3 / 2) {
      expect_to_recover({.length = length, .loses_dreqs = loses_dreqs});
    }
  }
}

TEST_P(Recovery, H10_AFlapWhileIdleLosesNothing) {
  warm_up(a, b);
  for (const bool is_plugged_in : {false, true}) {
    world.set_cable(b, is_plugged_in);
    world.run_for(5s);
  }
  EXPECT_TRUE(reaches(a, b));
}

TEST_P(Recovery, H10_AfterEachKindOfOutageAtEitherEnd) {
  for (const Kind kind : {Kind::kCable, Kind::kDown, Kind::kKill, Kind::kStop}) {
    for (const bool strikes_sender : {false, true}) {
      for (const Duration length : {Duration(400ms), Duration(100s)}) {
        expect_to_recover({kind, strikes_sender, length, 40});
      }
    }
  }
}

TEST_P(Recovery, H10_AlsoIfTheOtherEndRestartsMeanwhile) {
  Host& guest = world.add_guest(a);
  for (Host* sender : {&a.host, &guest}) {
    for (const Kind kind : {Kind::kCable, Kind::kDown}) {
      for (const bool strikes_sender : {false, true}) {
        const Outage outage{kind, strikes_sender, 5s, 40, true, false, true};
        EXPECT_NO_THROW(check_recovery(world, {a, *sender}, {b, b.host}, outage))
            << to_string(outage);
      }
    }
  }
}

TEST_P(Recovery, H10_EveryAddressOfARouterLeadsToItAfterEachRestart) {
  const std::vector<IpAddress> addresses = proxy_for_many();
  a.host.permanent = {addresses.begin(), addresses.end()};
  for (int restarts = 0; restarts < 3; ++restarts) {
    restart(b);
    world.run_for(2s);
    Ids ids;
    for (const IpAddress& address : addresses) ids.push_back(a.host.send({.to = address}));
    EXPECT_TRUE(all_arrive(ids, b, 1s));
  }
}

TEST_P(Recovery, H10_AlsoIfItMayAnnounceNone) {
  const std::vector<IpAddress> addresses = proxy_for_many();
  b.host.hidden = {b.host.address(), b.host.address(true)};
  restart(b);
  world.run_for(2s);
  EXPECT_TRUE(all_arrive(burst(a, {.to = addresses[20]}, 1), b, 1s));
}

TEST_P(Recovery, H10_AlsoIfItSaysNoHelloAsLinuxDoesNot) {
  const std::vector<IpAddress> addresses = proxy_for_many();
  World::kill(b);
  world.set_fault(Fault::kLoss, kCertain);
  world.start(b);
  world.run_for(5s);
  world.set_fault(Fault::kLoss, 0);
  ASSERT_TRUE(world.resolve(b, a.host.address(true)));
  EXPECT_TRUE(all_arrive(burst(a, {.to = addresses[20]}, 1), b, 1s));
}

TEST_P(Recovery, H10_AGuestReachesItsGatewayAfterOurOwnRestart) {
  Host& guest = world.add_guest(a);
  const IpAddress beyond = IpAddress::v4({172, 16, 0, 1});
  for (Host* gateway : {&b.host, &world.add_guest(b)}) {
    ASSERT_TRUE(world.resolve(guest, gateway->address()));
    guest.neighbours[beyond] = guest.neighbours.at(gateway->address());
    gateway->takes_any_destination = true;
    // Until its own announcements are over.
    world.run_for(2s);
    restart(a);
    world.settle();
    const MessageId id = guest.send({.to = beyond});
    world.run_for(1s);
    EXPECT_TRUE(world.ledger().has_arrived(id, gateway->id()));
  }
}

TEST_P(Recovery, H10_WhatWaitedForTheOldMacDoesNotFollowLaterPackets) {
  const std::vector<IpAddress> addresses = proxy_for_many();
  restart(b);
  world.run_for(2s);
  world.set_fault(Fault::kLoss, kCertain);
  const Ids overtaken = burst(a, {.to = addresses[10]}, 5);
  const Ids others = burst(a, {.to = addresses[11]}, 5);
  world.run_for(10ms);
  world.set_fault(Fault::kLoss, 0);

  a.host.neighbours[addresses[10]] = peer_mac(b.interface().address().id);
  EXPECT_TRUE(reaches(a, b, {.to = addresses[10]}));
  EXPECT_TRUE(all_arrive(others, b, 1s));
  EXPECT_EQ(a[Drop::kTxOvertaken], overtaken.size());
  EXPECT_EQ(world.ledger().overtaken(), 0U);
}

TEST_P(Recovery, H10_NorIsItDroppedForTheSakeOfOtherFlows) {
  const std::vector<IpAddress> addresses = proxy_for_many();
  restart(b);
  world.run_for(2s);
  world.set_fault(Fault::kLoss, kCertain);
  Ids waiting;
  for (size_t at = 0; at < 20; ++at) waiting.push_back(a.host.send({.to = addresses[at]}));
  world.run_for(10ms);
  world.set_fault(Fault::kLoss, 0);

  for (size_t at = 20; at < 40; ++at) {
    a.host.neighbours[addresses[at]] = peer_mac(b.interface().address().id);
    a.host.send({.to = addresses[at]});
  }
  EXPECT_TRUE(all_arrive(waiting, b, 1s));
}

TEST_P(Recovery, ANewInterfaceOnAPeersPortCostsItsTrafficNothing) {
  warm_up(a, b);
  world.add({.guid = b.interface().address().id.gid.guid()});
  for (int packet = 0; packet < 400; ++packet) {
    world.run_for(5ms);
    ASSERT_TRUE(reaches(a, b));
  }
  EXPECT_EQ(a[Count::kConnectionsOpened], GetParam() == Mode::kConnected ? 1U : 0U);
}

TEST(RecentFlows, FlowsThatShareABucketAreKeptApartAndTheOldestGoesFirst) {
  RecentFlows flows;
  const auto flow = [](size_t number) { return number * RecentFlows::kBuckets + 7; };
  for (size_t number = 0; number <= RecentFlows::kBucketSize; ++number) {
    EXPECT_FALSE(flows.has_sent_since(flow(number), 0));
    for (int again = 0; again < 2; ++again) flows.note(flow(number));
  }
  for (size_t number = 0; number <= RecentFlows::kBucketSize; ++number) {
    EXPECT_EQ(flows.has_sent_since(flow(number), 0), number != 0) << number;
  }
  EXPECT_FALSE(flows.has_sent_since(flow(1), 4));
}

TEST_F(Scene, AConnectionThatHasWorkedSinceAnAnnouncementRidesOutAPause) {
  Node& a = add(in_mode(Mode::kConnected));
  Node& b = add(in_mode(Mode::kConnected));
  warm_up(a, b);
  b.host.ask_for(b.host.address());
  world.settle();
  ASSERT_TRUE(reaches(a, b));

  b.is_frozen = true;
  const Ids ids = burst(a, {.to = b.host.address()}, 10);
  world.run_for(2s);
  b.is_frozen = false;
  EXPECT_TRUE(all_arrive(ids, b, 1s));
  EXPECT_EQ(a[Count::kConnectionsFailed], 0U);
}

}  // namespace
}  // namespace ipoib::sim
