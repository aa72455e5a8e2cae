// Guests that come and go, and many of them.
#include "tests/engine/bridging.h"

namespace ipoib::sim {
namespace {

class Guests : public WithGuests {
 protected:
  static const std::list<Endpoint>& guests_of(const Node& node) {
    return node.interface().endpoints().guests();
  }

  static const Endpoint* endpoint_of(const Node& node, const Host& guest) {
    const auto found = std::ranges::find(guests_of(node), guest.state.mac, &Endpoint::mac);
    return found != guests_of(node).end() ? &*found : nullptr;
  }

  // It knows `b` already, so no time need pass.
  Host& add_quickly(Node& node) {
    Host& guest = world.add_guest(node);
    guest.neighbours[b.host.address()] = node.host.neighbours.at(b.host.address());
    return guest;
  }

  bool sends_to_b(Host& guest) { return delivers(guest, b.host, {.to = b.host.address()}, 1s); }

  static size_t channels(const Node& node) {
    size_t count = 0;
    for (size_t queue = 0; queue < node.queues.size(); ++queue)
      count += node.queue(queue).datapath().guests().all().size();
    return count;
  }
};
INSTANTIATE_TEST_SUITE_P(, Guests, kBothModes, mode_name);

TEST_P(Guests, OneThatHasGoneLeavesNoGroupOrConnection) {
  Host& stays = add_guest(a);
  Host& goes = add_guest(a);
  stays.join(kGroupV4);
  world.settle();
  goes.join(kGroupV4);
  goes.join(kGroupV6);
  ASSERT_TRUE(talks(goes, b.host));
  ASSERT_TRUE(talks(b.host, goes));
  world.run_for(2s);
  ASSERT_TRUE(is_in(a, solicited_node_group(goes.address(true))));

  a.host.remove(goes);
  world.settle();
  EXPECT_EQ(endpoint_of(a, goes), nullptr);
  world.run_for(3s);
  EXPECT_EQ(connections(a), 0U);
  EXPECT_FALSE(is_in(a, kGroupV6));
  EXPECT_FALSE(is_in(a, solicited_node_group(goes.address(true))));
  EXPECT_TRUE(delivers(b.host, stays, {.to = kGroupV4}));
}

TEST_P(Guests, TheNextInItsPlaceGetsNoneOfItsTraffic) {
  for (const bool has_srq : {true, false}) {
    NodeConfig config = in_mode(GetParam());
    config.quirks = {.job_time = 1ms, .has_srq = has_srq};
    Node& c = add(config);
    Host& first = add_guest(c);
    ASSERT_TRUE(talks(b.host, first));
    c.host.remove(first);
    world.run_for(Endpoints::kGracePeriod);

    Host& second = add_guest(c);
    second.takes_any_destination = true;
    ASSERT_TRUE(talks(b.host, second));
    ASSERT_TRUE(talks(second, b.host));
    EXPECT_EQ(channels(c), 1U);
    EXPECT_EQ(endpoint_of(c, second)->addresses.confirmed.size(), 2U);
    EXPECT_FALSE(delivers(b.host, second, {.to = first.address()}, 5s));
    EXPECT_EQ(c[Count::kTxQueueResets], 0U);
  }
}

TEST_P(Guests, OneThatComesBackSoonIsFoundWhereItWas) {
  Host& guest = add_guest(a);
  ASSERT_TRUE(talks(b.host, guest));
  a.host.remove(guest);
  add_guest(a);
  a.host.take_in(guest);
  world.settle();
  EXPECT_NE(endpoint_of(a, guest), nullptr);
  EXPECT_TRUE(delivers(b.host, guest, {.to = guest.address()}, 1s));
}

TEST_P(Guests, ItsLastFramesDoNotBringOneBackButLaterOnesDo) {
  introduce(a, b);
  Host& guest = add_quickly(a);
  ASSERT_TRUE(sends_to_b(guest));
  world.run_for(2s);
  a.host.remove(guest);
  world.settle();
  EXPECT_TRUE(sends_to_b(guest));
  EXPECT_EQ(endpoint_of(a, guest), nullptr);
  world.run_for(2s);
  EXPECT_TRUE(sends_to_b(guest));
  EXPECT_NE(endpoint_of(a, guest), nullptr);
}

TEST_P(Guests, AnyNumberMayComeAndGoWithNoPause) {
  introduce(a, b);
  Host& lasting = add_guest(a);
  ASSERT_TRUE(talks(b.host, lasting));
  for (size_t count = 0; count < kMaxGuestChannels + 100; ++count) {
    Host& guest = add_quickly(a);
    ASSERT_TRUE(sends_to_b(guest)) << "guest " << count;
    a.host.remove(guest);
  }
  EXPECT_TRUE(delivers(b.host, lasting, {.to = lasting.address()}));
  EXPECT_EQ(guests_of(a).size(), 1U);
  EXPECT_EQ(a[Drop::kTxTooManyGuests] + a[Count::kGuestsEvicted], 0U);
}

TEST_P(Guests, AThousandAreCarriedAndSpreadOverTheQueues) {
  constexpr size_t kCount = 1000;
  introduce(a, b);
  std::vector<Host*> all;
  for (size_t count = 0; count < kCount; ++count) {
    all.push_back(&add_quickly(a));
    all.back()->ask_for(b.host.address());
    ASSERT_TRUE(sends_to_b(*all.back())) << "guest " << count;
  }
  world.run_for(2s);
  std::vector<uint64_t> before(a.queues.size());
  for (size_t queue = 0; queue < a.queues.size(); ++queue)
    before[queue] = a.queue(queue).counters()[Count::kTxPackets];
  for (Host* guest : all) {
    ASSERT_TRUE(sends_to_b(*guest));
    ASSERT_TRUE(delivers(b.host, *guest, {.to = guest->address()}, 1s));
  }
  for (size_t queue = 0; queue < a.queues.size(); ++queue)
    EXPECT_GE(a.queue(queue).counters()[Count::kTxPackets] - before[queue],
              kCount / a.queues.size());

  // Their solicited-node groups are more than the link joins, and leave room for others.
  all.back()->join(kGroupV4);
  a.host.join(kGroupV6);
  world.run_for(2s);
  EXPECT_TRUE(delivers(b.host, *all.back(), {.to = kGroupV4}));
  EXPECT_TRUE(delivers(b.host, a.host, {.to = kGroupV6}));
  EXPECT_EQ(a.counters().total_drops(), 0U);

  // So far each has been like a link-local address's, and so makes way.
  const IpAddress chosen = IpAddress::v6({0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7, 7, 7});
  all.back()->proxy_for(chosen);
  world.run_for(1s);
  EXPECT_TRUE(world.resolve(b, chosen));
  EXPECT_LT(a.interface().groups_needed(), 32U);
}

TEST_P(Guests, ANewOneCostsTheOthersNoReport) {
  Host& first = add_guest(a);
  add_guest(a);
  for (uint8_t group = 0; group < 50; ++group) first.join(IpAddress::v4({239, 9, 9, group}));
  world.run_for(2s);
  const uint64_t before = a[Count::kTxPackets];
  Host& newcomer = world.add_guest(a);
  newcomer.ask_for(b.host.address());
  world.run_for(3s);
  EXPECT_TRUE(is_in(a, solicited_node_group(newcomer.address(true))));
  EXPECT_LT(a[Count::kTxPackets] - before, 50U);
}

TEST_P(Guests, AreAnnouncedWhenCarrierReturns) {
  Host& guest = add_guest(a);
  ASSERT_TRUE(talks(b.host, guest));
  world.set_cable(a, false);
  world.run_for(2s);
  // As if another port had claimed them meanwhile.
  for (const bool v6 : {false, true}) b.host.neighbours[guest.address(v6)] = b.host.state.mac;
  world.set_cable(a, true);
  world.run_for(1s);
  for (const bool v6 : {false, true})
    EXPECT_TRUE(delivers(b.host, guest, {.to = guest.address(v6)}, 1s));
}

}  // namespace
}  // namespace ipoib::sim
