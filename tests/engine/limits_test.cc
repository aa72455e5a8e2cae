// Every table and queue at its limit.
#include "tests/engine/scene.h"
#include "tests/engine/stranger.h"

namespace ipoib::sim {
namespace {

IpAddress numbered(uint8_t first, size_t number) {
  return IpAddress::v4({first, static_cast<uint8_t>(number >> 16U),
                        static_cast<uint8_t>(number >> 8U), static_cast<uint8_t>(number)});
}

LinkAddress made_up(size_t number) { return {{Qpn{0x99}, Gid::of_port(Guid{0x900000 + number})}}; }

class Limits : public Scene {
 protected:
  Limits() { warm_up(a, b); }

  Node& a = add(in_mode(Mode::kConnected));
  Node& b = add(in_mode(Mode::kConnected));
};

TEST_F(Limits, AnArpFloodEvictsOnlyWhatWasOverheard) {
  Stranger stranger(world, a);
  const size_t flood = 3 * NeighbourTable::kMaxNeighbours;
  for (size_t number = 0; number < flood; ++number) {
    stranger.announce(numbered(11, number), made_up(number));
    if (number % 512 == 0) world.settle();
  }
  world.settle();
  EXPECT_EQ(a.interface().neighbours().entries().size(), NeighbourTable::kMaxNeighbours);
  EXPECT_EQ(a[Count::kNeighboursEvicted], flood + 1 - NeighbourTable::kMaxNeighbours);
  EXPECT_NE(a.interface().neighbours().find(b.host.address()), nullptr);
  EXPECT_TRUE(reaches(a, b));
}

TEST_F(Limits, AnArpFloodThatTheHostAnswersStopsNoTraffic) {
  Stranger stranger(world, a);
  std::array<uint8_t, IpoibArp::kSize> request{};
  for (size_t number = 0; number < 3 * HopCache::kMaxHops / 2; ++number) {
    IpoibArp{
        .sender = made_up(number), .sender_ip = numbered(11, number), .target_ip = a.host.address()}
        .write(request);
    stranger.send(EtherType::kArp, request);
    if (number % 512 == 0) {
      ASSERT_TRUE(reaches(a, b)) << number;
    }
  }
  world.run_for(10s);
  EXPECT_EQ(a.interface().control().paths().entries().size(), PathTable::kMaxPaths);
  EXPECT_EQ(a[Count::kConnectionsOpened], 1U);
  expect_all_at_rest();
}

TEST_F(Limits, OneNeighbourKeepsOnlyItsNewestAddresses) {
  Stranger stranger(world, a);
  for (size_t number = 0; number < 100; ++number)
    stranger.announce(numbered(11, number), made_up(0));
  world.settle();
  EXPECT_EQ(a.interface().neighbours().find(numbered(11, 99))->ips.size(), Neighbour::kMaxIps);
  EXPECT_EQ(a.interface().neighbours().find(numbered(11, 0)), nullptr);
}

TEST_F(Limits, AReqFloodNeitherGrowsTheTableNorKeepsOutARealPeer) {
  Node& late = add(in_mode(Mode::kConnected));
  introduce(late, b);
  Stranger stranger(world, b);
  for (uint32_t id = 1; id <= 3 * kMaxConnections; ++id) {
    stranger.send_on_qp1(stranger.request(id));
    if (id % 32 == 0) world.settle();
    for (Queue& queue : b.link->queues())
      ASSERT_LE(queue.connections().entries().size(), kMaxConnections);
  }
  EXPECT_TRUE(reaches(a, b, {.to = b.host.address(), .size = 9000}));
  EXPECT_TRUE(reaches(late, b, {.to = b.host.address(), .size = 9000}));
  EXPECT_EQ(a[Count::kConnectionsOpened], 1U);

  world.run_for(90s);
  EXPECT_EQ(connections(b, Connection::State::kAccepting), 0U);
}

TEST_F(Limits, GroupsPastTheLimitAreCounted) {
  // The host lists it after the others.
  a.host.join(kGroupV6);
  world.settle();
  const size_t before = a.host.groups().size();
  for (size_t number = 0; number < GroupTable::kMaxWanted + 50; ++number)
    a.host.join(numbered(239, number));
  world.settle();
  EXPECT_EQ(a[Count::kGroupsRefused], before + 50);
  EXPECT_TRUE(reaches(b, a, {.to = numbered(239, 5)}));
  EXPECT_TRUE(reaches(b, a, {.to = kGroupV6}));
}

TEST_F(Limits, SendingToManyGroupsLeavesTheOldest) {
  for (size_t number = 0; number < 2 * GroupTable::kMaxGroups; ++number) {
    a.host.send({.to = numbered(239, number)});
    world.run_for(1ms);
  }
  EXPECT_LT(a.interface().control().groups().entries().size(), GroupTable::kMaxSendOnly + 10);
  EXPECT_EQ(a.counters().total_drops(), 0U);
}

TEST_F(Limits, AnUnresolvedNeighbourShedsOnlyItsOwnExcess) {
  Node& c = add();
  introduce(c, a);
  world.set_cable(c, false);
  world.run_for(PathTable::kIdleLife + 1s);
  ASSERT_TRUE(reaches(a, b));
  world.change_subnet().sm_off = 1;

  burst(a, beside(a, {.to = c.host.address()}, {.to = b.host.address()}), kSharePackets + 100);
  EXPECT_TRUE(all_arrive(burst(a, {.to = b.host.address()}, 10), b, 2 * kPatience));
  EXPECT_EQ(a[Drop::kTxNeighbourQueueFull], 100U);
  world.run_for(Scheduler::kLongestWait);
  EXPECT_EQ(a[Drop::kTxNoPath], kSharePackets);
  expect_all_at_rest();
}

}  // namespace
}  // namespace ipoib::sim
