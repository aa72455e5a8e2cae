// The Interface and its queues, each running while the others stand still.
#include "tests/engine/scene.h"
#include "tests/engine/stranger.h"

namespace ipoib::sim {
namespace {

class Threads : public Scene {
 protected:
  Node& add_with(unsigned queues, Mode mode = Mode::kDatagram) {
    return add({.link = {.mode = mode}, .queues = queues});
  }

  static IpAddress numbered(uint32_t number) {
    return IpAddress::v4({10, 9, static_cast<uint8_t>(number >> 8U), static_cast<uint8_t>(number)});
  }

  // Gives `to` more addresses, so that there are flows for every queue.
  std::vector<Message> open_flows(Node& from, Node& to, uint32_t count) {
    std::vector<Message> flows;
    for (uint32_t number = 1; number <= count; ++number) {
      to.host.proxy_for(numbered(number));
      EXPECT_TRUE(world.resolve(from, numbered(number)));
      EXPECT_TRUE(reaches(from, to, flows.emplace_back(Message{.to = numbered(number)})));
    }
    return flows;
  }
};

TEST_F(Threads, FlowsGoOnWhileControlStandsStill) {
  for (const Mode mode : {Mode::kDatagram, Mode::kConnected}) {
    Node& a = add_with(4, mode);
    Node& b = add_with(2, mode);
    const std::vector<Message> flows = open_flows(a, b, 24);
    a.control.is_frozen = b.control.is_frozen = true;
    for (int round = 0; round < 3; ++round) {
      world.run_for(3 * ResolvedHop::kLifetime);
      for (const Message& flow : flows) EXPECT_TRUE(all_arrive(burst(a, flow, 20), b, 0s));
    }
    for (const Queue& queue : a.link->queues()) EXPECT_GT(queue.counters()[Count::kTxPackets], 50U);
    world.stop(a);
    world.stop(b);
  }
}

TEST_F(Threads, ConnectionsGoOnlyToTheQueuesThatAccept) {
  Node& a = add_with(8, Mode::kConnected);
  Node& b = add({.link = {.mode = Mode::kConnected, .accepting_queues = 2}, .queues = 5});
  const std::vector<Message> flows = open_flows(a, b, 64);
  for (const Message& flow : flows) EXPECT_TRUE(all_arrive(burst(a, flow, 5), b, 0s));
  EXPECT_GE(b[Count::kRxRcPackets], 5 * flows.size());
  for (size_t index = 0; index < 5; ++index)
    EXPECT_EQ(b.link->queues()[index].counters()[Count::kRxRcPackets] > 0, index < 2) << index;
}

TEST_F(Threads, QueuesShareOnePathAndOneNeighbour) {
  Node& a = add_with(4);
  Node& b = add_with(1);
  const uint64_t requests = a[Count::kSaRequests];
  open_flows(a, b, 24);
  EXPECT_EQ(a[Count::kSaRequests], requests + 1);
}

TEST_F(Threads, AStoppedQueueHoldsUpOnlyItsOwnFlows) {
  Node& a = add_with(3);
  Node& b = add_with(1);
  const std::vector<Message> flows = open_flows(a, b, 24);
  a.queues[2].is_frozen = true;
  Ids ids;
  for (const Message& flow : flows) ids.push_back(a.host.send(flow));
  world.settle();
  EXPECT_GT(a.host.queued(), 0U);
  EXPECT_EQ(arrived(ids, b), ids.size() - a.host.queued());
  a.queues[2].is_frozen = false;
  EXPECT_TRUE(all_arrive(ids, b, 0s));
}

TEST_F(Threads, NewNeighboursDoNotInterruptAFlow) {
  Node& a = add_with(1);
  Node& b = add_with(1);
  warm_up(a, b);
  ASSERT_TRUE(reaches(a, b));
  Stranger stranger(world, a);
  for (uint32_t number = 1; number <= 50; ++number) {
    stranger.announce(numbered(number), {{Qpn{100 + number}, stranger.address().id.gid}});
    world.settle();
  }
  a.control.is_frozen = true;
  EXPECT_TRUE(reaches(a, b));
}

TEST_F(Threads, ArpThatControlHasNoRoomForIsCountedAndDataStillArrives) {
  Node& a = add_with(1);
  Node& b = add_with(1);
  warm_up(b, a);
  a.control.is_frozen = true;
  Stranger stranger(world, a);
  for (uint32_t number = 0; number < 4000; ++number) {
    stranger.announce(numbered(1), stranger.address());
    if (number % 100 == 0) world.settle();
  }
  EXPECT_TRUE(reaches(b, a));
  EXPECT_GT(a[Drop::kRxHandoverFull], 0U);
  a.control.is_frozen = false;
  world.run_for(1s);
  expect_all_at_rest();
}

TEST_F(Threads, ABurstForAnotherThreadWaitsAndLosesNothing) {
  Node& a = add_with(3);
  Node& b = add({.link = {.datapath = {.datagram_receive_depth = 8192}}});
  Host& guest = world.add_guest(a);
  ASSERT_TRUE(world.resolve(guest, b.host.address()));
  ASSERT_TRUE(world.resolve(guest, b.host.address(true)));
  const uint64_t heard = b[Count::kRxPackets];

  a.control.is_frozen = a.queues[0].is_frozen = true;
  constexpr size_t kRequests = 5000;
  for (size_t count = 0; count < kRequests; ++count) a.host.ask_for(numbered(1));
  Ids ids;
  for (int count = 0; count < 600; ++count) {
    const IpProtocol protocol = count % 4 < 2 ? IpProtocol::kTcp : IpProtocol::kUdp;
    ids.push_back(
        guest.send({.to = b.host.address(count % 2 == 0), .size = 2000, .protocol = protocol}));
  }
  world.settle();
  a.control.is_frozen = a.queues[0].is_frozen = false;
  EXPECT_TRUE(all_arrive(ids, b, 0s));
  EXPECT_GE(b[Count::kRxPackets], heard + kRequests + ids.size());
  EXPECT_GT(a[Count::kQueueHandovers], 0U);
  EXPECT_EQ(a.counters().total_drops(), 0U);
  EXPECT_EQ(world.ledger().overtaken(), 0U);
}

TEST_F(Threads, AHostThatFloodsStoppedControlHoldsItsOwnFlowsUpOnlyBriefly) {
  Node& a = add_with(1);
  Node& b = add_with(1);
  warm_up(a, b);
  ASSERT_TRUE(reaches(a, b));
  a.control.is_frozen = true;
  Host& guest = world.add_guest(a);
  guest.neighbours = a.host.neighbours;
  for (int count = 0; count < 5000; ++count) a.host.ask_for(numbered(1));
  for (int count = 0; count < 1000; ++count) guest.send({.to = b.host.address()});
  EXPECT_TRUE(all_arrive(burst(a, {.to = b.host.address()}, 1), b, 2 * Admission::kLongestHold));
  EXPECT_GT(a[Drop::kTxHandoverFull], 0U);
  EXPECT_GT(a[Drop::kTxTooManyGuests], 0U);
  a.control.is_frozen = false;
  world.run_for(1s);
  expect_all_at_rest();
}

TEST_F(Threads, AStormOfAnnouncementsStarvesNeitherArpNorAnyQueue) {
  Node& a = add_with(3);
  Node& b = add_with(1);
  Stranger stranger(world, a);
  const auto weather = [&](int turns) {
    for (; turns > 0; --turns) {
      for (size_t count = 0; count < Datapath::kReceiveBudget; ++count)
        stranger.announce(numbered(999), stranger.address());
      world.turn();
    }
  };
  weather(100);
  for (uint32_t number = 1; number <= 12; ++number) {
    b.host.proxy_for(numbered(number));
    a.host.neighbours[numbered(number)] = peer_mac(b.interface().address().id);
  }
  Ids ids;
  for (uint32_t number = 1; number <= 12; ++number)
    ids.push_back(a.host.send({.to = numbered(number)}));
  a.host.ask_for(b.host.address());
  weather(100);
  EXPECT_TRUE(b.host.neighbours.contains(a.host.address()));
  EXPECT_EQ(arrived(ids, b), ids.size());
}

TEST_F(Threads, AFloodToUnknownMacsOnABridgeDelaysNoOtherFlow) {
  Node& a = add_with(2);
  Node& b = add_with(1);
  Host& guest = world.add_guest(a);
  warm_up(a, b);
  constexpr uint32_t kMacs = 3 * HopTable::kMaxHops;
  for (uint32_t number = 0; number < kMacs; ++number) {
    guest.neighbours[numbered(1)] = mac_from_hash(0x52, number);
    guest.send({.to = numbered(1), .size = 64});
    if (number % 1000 == 0) {
      EXPECT_TRUE(reaches(a, b));
    }
  }
  world.settle();
  EXPECT_EQ(a[Drop::kTxUnknownNeighbour], kMacs);
  expect_all_at_rest();
}

TEST_F(Threads, ANeighbourThatTheHostLearnsLateEndsTheSearchForItsMac) {
  Node& a = add_with(1);
  Node& b = add_with(1);
  const Mac chosen = mac_from_hash(kPeerMacKind, 1);
  b.host.proxy_for(numbered(1));
  a.host.neighbours[numbered(1)] = chosen;
  const Ids ids = burst(a, {.to = numbered(1)}, 1);
  a.host.neighbours.clear();
  ASSERT_FALSE(all_arrive(ids, b, 10ms));

  a.host.neighbours[b.host.address()] = chosen;
  a.host.permanent.insert(b.host.address());
  a.interface().note_host_neighbour(chosen);
  a.wake();
  EXPECT_TRUE(all_arrive(ids, b, 0s));
}

TEST_F(Threads, S4_AGroupThatWasCreatedOnOldTermsIsJoinedAllTheSame) {
  for (const bool renumbers : {false, true}) {
    Node& late = add_with(2);
    Node& other = add_with(1);
    const IpAddress group = IpAddress::v4({239, 0, 0, static_cast<uint8_t>(late.id)});
    // Port events pass through the first queue's adapter, so this link hears of them late.
    late.queues[0].is_frozen = true;
    soft::Subnet& subnet = world.change_subnet();
    subnet.group_mtu = renumbers ? 4 : 3;
    renumbers ? subnet.renumber() : subnet.restart_sm();
    late.host.join(group);
    world.settle();
    other.host.join(group);
    world.settle();
    ASSERT_EQ(group_of(other, group)->state(), Reachability::kReady);
    ASSERT_NE(group_of(other, group)->record.mtu, other.interface().control().broadcast()->mtu);

    late.queues[0].is_frozen = false;
    world.run_for(10s);
    EXPECT_TRUE(reaches(late, other, {.to = group}));
    EXPECT_TRUE(reaches(other, late, {.to = group}));
  }
}

}  // namespace
}  // namespace ipoib::sim
