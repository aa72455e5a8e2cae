// A link that is the bottleneck: who gets it, who waits, and who is told to slow down.
#include "tests/engine/scene.h"
#include "tests/sim/contention.h"

namespace ipoib::sim {
namespace {

constexpr uint32_t kGigabit = 1'000'000;
constexpr uint64_t kBytesPerMillisecond = kGigabit / 8;

Message bulk_to(const Node& node, uint16_t port = 0) {
  return {node.host.address(), 60'000, IpProtocol::kTcp, true, 1900, port};
}

::testing::AssertionResult is_near(uint64_t value, uint64_t goal) {
  return ::testing::AssertionResult(8 * value >= 7 * goal && 8 * value <= 9 * goal)
         << value << " is not within an eighth of " << goal;
}

class Fairness : public InBothModes {
 protected:
  Node& add_server(Host::Kernel kernel = {.rings = 32}) {
    NodeConfig config = in_mode(GetParam());
    config.kernel = kernel;
    return add(config);
  }

  Node& add_server_with_one_queue(size_t rings) {
    NodeConfig config = in_mode(GetParam());
    config.queues = 1;
    config.kernel.rings = rings;
    return add(config);
  }

  Node& add_client(Node& server, const NodeConfig& config = {}) {
    Node& client = add(config);
    warm_up(server, client);
    return client;
  }

  static Hop::Totals totals_for(const Node& server, const Node& client) {
    Hop::Totals totals;
    for (const Queue& queue : server.link->queues()) {
      for (const auto& [key, hop] : queue.hops().entries()) {
        if (key.mac == peer_mac(client.interface().address().id)) totals += hop.totals;
      }
    }
    return totals;
  }

  // Half a second of a queue that would take 40 ms to drain.
  void keep_a_standing_queue(Node& server, const Node& client, bool is_ecn_capable, bool is_v6) {
    world.change_subnet().set_rate(kGigabit);
    Load load(world, server);
    Message message = bulk_to(client);
    message.to = client.host.address(is_v6);
    message.is_ecn_capable = is_ecn_capable;
    load.add(client, message, 80);
    load.run_for(500ms);
    world.run_for(1s);
    world.change_subnet().set_rate(0);
  }
};
INSTANTIATE_TEST_SUITE_P(, Fairness, kBothModes, mode_name);

TEST_P(Fairness, Q1_ClientsGetLikeSharesWhateverTheirModeAndNumberOfFlows) {
  Node& server = add_server();
  std::vector<Node*> clients;
  clients.reserve(6);
  for (size_t count = 0; count < 6; ++count) {
    clients.push_back(&add_client(server, count % 2 == 0 ? NodeConfig{} : datagram_only()));
  }
  world.change_subnet().set_rate(kGigabit);
  Load load(world, server);
  for (const Node* client : clients)
    load.add_on_each_queue(*client, bulk_to(*client), 12, client->id);

  load.run_for(100ms);
  load.forget_bytes();
  load.run_for(400ms);
  const uint64_t share = 400 * kBytesPerMillisecond / 6;
  for (const Node* client : clients)
    EXPECT_TRUE(is_near(load.bytes_at(*client), share)) << client->id;
  EXPECT_EQ(server.counters().total_drops(), 0U);
}

TEST_P(Fairness, Q1_SoTheyDoWhenTheCpuIsTheBottleneck) {
  Node& server = add_server_with_one_queue(32);
  Node& modest = add_client(server);
  Node& greedy = add_client(server);
  const auto send = [&](size_t rounds) {
    for (size_t count = 0; count < 8 * rounds; ++count) {
      server.host.send(bulk_to(modest));
      server.host.send(bulk_to(greedy, static_cast<uint16_t>(count % 8)));
    }
  };
  send(3);
  world.settle();
  ASSERT_EQ(server[Count::kTxSteered], 9U);

  const uint64_t modest_before = totals_for(server, modest).bytes;
  const uint64_t greedy_before = totals_for(server, greedy).bytes;
  send(30);
  while (server.host.queued() > 240) world.turn();
  EXPECT_TRUE(is_near(totals_for(server, modest).bytes - modest_before,
                      totals_for(server, greedy).bytes - greedy_before));
}

TEST_P(Fairness, WhenTheCpuIsTheBottleneckTheBacklogStaysOnTheHostsRings) {
  Node& server = add_server_with_one_queue(32);
  Node& client = add_client(server);
  const auto send = [&](size_t frames) {
    for (size_t count = 0; count < frames; ++count) {
      Message message = bulk_to(client, static_cast<uint16_t>(count % 8));
      // So that what a turn reads is seldom just what it may send.
      message.size -= count % 7 * 5000;
      server.host.send(message);
    }
  };
  send(48);
  world.settle();
  ASSERT_EQ(server[Count::kTxSteered], 8U);

  send(800);
  while (server.host.queued() > 200) world.turn();
  EXPECT_LE(server.link->queues().front().backlog(), 8U) << "more than a few turns' worth";
}

TEST_P(Fairness, Q1_FlowsToOneClientGetLikeSharesWhateverTheirWindows) {
  for (const size_t rings : {1, 32}) {
    Node& server = add_server_with_one_queue(rings);
    Node& client = add_client(server);
    world.change_subnet().set_rate(kGigabit);
    Load load(world, server);
    // With one ring, only what fits the share can be parted.
    const size_t modest = load.add(client, bulk_to(client, 1), 8);
    const size_t greedy = load.add(client, bulk_to(client, 2), rings == 1 ? 24 : 200);

    load.run_for(300ms);
    load.forget_bytes();
    load.run_for(200ms);
    EXPECT_TRUE(is_near(load.bytes_of(modest), load.bytes_of(greedy))) << rings;
    world.change_subnet().set_rate(0);
  }
}

TEST_P(Fairness, Q2_ASparseFlowPassesStreamsAndUdpRunsToTheSamePeer) {
  Node& server = add_server();
  Node& client = add_client(server);
  world.change_subnet().set_rate(kGigabit);
  Load load(world, server);
  load.add_on_each_queue(client, bulk_to(client), 16, 10);
  load.add_on_each_queue(client,
                         {.to = client.host.address(), .size = 60'028, .segment_size = 1200}, 100);
  load.run_for(500ms);

  // The backlog would take over 100 ms. This is four GSO packets, at one queue's part of the link.
  const Duration bound = 2ms * server.queues.size();
  // With several queues, these come sooner than their flow's turn does.
  for (int count = 0; count < 30; ++count) {
    const size_t size = count % 3 == 1 ? 1500 : 100;
    EXPECT_LE(load.time_to_deliver(client, {.to = client.host.address(), .size = size}), bound);
    load.run_for(10ms);
  }
  Message reply = bulk_to(client, 7);
  reply.size = 8000;
  EXPECT_LE(load.time_to_deliver(client, reply), bound + 1ms);
  EXPECT_EQ(world.ledger().overtaken(), 0U);
  EXPECT_EQ(server.counters().total_drops(), 0U);
}

// Each packet is read before the next comes, so the flow has no backlog to show that it is heavy.
TEST_P(Fairness, Q2_AFlowThatOutrunsOnlyTheLinkDoesNotFillTheRing) {
  constexpr size_t kSize = 1900;
  Node& server = add_server();
  Node& client = add_client(server);
  world.change_subnet().set_rate(soft::kLeastRate);
  const uint64_t before = server[Count::kTxPosted];
  for (int count = 0; count < 250; ++count) {
    server.host.send({.to = client.host.address(), .size = kSize});
    world.settle();
  }
  EXPECT_LE((server[Count::kTxPosted] - before - 2) * kSize,
            ByteLimit::kFirst + ByteLimit::kMostExcess);
  world.change_subnet().set_rate(0);
}

TEST_P(Fairness, Q3_AStandingQueueIsMarkedWhereTheFlowAllowsIt) {
  Node& server = add_server({.rings = 32, .pushes_back = false});
  for (const bool is_v6 : {false, true}) {
    Node& client = add_client(server);
    keep_a_standing_queue(server, client, true, is_v6);
    EXPECT_GE(totals_for(server, client).marks, 4U);
    EXPECT_GE(client.host.marks_seen, totals_for(server, client).marks);
  }
  EXPECT_GE(server[Count::kTxMarked], 8U);
  EXPECT_EQ(server.counters().total_drops(), 0U);
}

TEST_P(Fairness, Q3_OtherwiseItLosesUnderOneInAHundredAndOnlyWithoutBackPressure) {
  for (const bool pushes_back : {false, true}) {
    Node& server = add_server({.rings = 32, .pushes_back = pushes_back});
    Node& client = add_client(server);
    keep_a_standing_queue(server, client, false, false);

    const Hop::Totals totals = totals_for(server, client);
    EXPECT_EQ(totals.drops > 0, !pushes_back);
    EXPECT_LT(100 * totals.drops, totals.frames);
    EXPECT_EQ(server[Drop::kTxStandingQueue], totals.drops);
    EXPECT_EQ(server.counters().total_drops(), totals.drops);
    EXPECT_EQ(client.host.marks_seen, 0U);
    // Most of that wait is on the host's ring.
    EXPECT_TRUE(is_near(totals.delay / 1us / totals.frames, 34'000));
    EXPECT_GT(server[Count::kTxQueueDelayOver10ms], totals.frames * 3 / 4);
    EXPECT_EQ(server[Count::kTxQueueDelayOver100ms], 0U);
  }
}

TEST_P(Fairness, Q3_ABurstThatDrainsIsNeitherMarkedNorDropped) {
  Node& server = add_server({.rings = 32, .pushes_back = false});
  Node& client = add_client(server);
  world.change_subnet().set_rate(kGigabit);
  for (int round = 0; round < 5; ++round) {
    Message message = bulk_to(client);
    message.is_ecn_capable = round % 2 == 0;
    EXPECT_TRUE(all_arrive(burst(server, message, 160), client, 100ms));
    world.run_for(150ms);
  }
  EXPECT_EQ(server[Count::kTxMarked], 0U);
}

TEST_P(Fairness, ALongRoundTripRaisesTheByteLimit) {
  Node& server = add_server();
  Node& client = add_client(server);
  world.change_subnet().set_rate(kGigabit);
  world.set_fault(Fault::kDelay, 2000);
  Load load(world, server);
  const size_t flow = load.add(
      client, {.to = client.host.address(), .size = 60'000, .protocol = IpProtocol::kTcp}, 40);
  load.run_for(300ms);
  load.forget_bytes();
  load.run_for(500ms);
  EXPECT_GT(load.bytes_of(flow), 450 * kBytesPerMillisecond);
}

TEST_F(Scene, S1_ASlowPeersFlowsWaitOnTheirOwnRingAndLoseNothing) {
  Node& server = add(in_mode(Mode::kConnected));
  Node& slow = add(in_mode(Mode::kConnected));
  Node& healthy = add(in_mode(Mode::kConnected));
  warm_up(server, slow);
  warm_up(server, healthy);

  ASSERT_TRUE(reaches(server, slow, bulk_to(slow)));

  // The peer takes a turn every 20 ms, which is a fifth of what it is sent.
  Ids to_slow;
  for (int millisecond = 0; millisecond < 400; ++millisecond) {
    to_slow.push_back(server.host.send(bulk_to(slow)));
    slow.is_frozen = millisecond % 20 != 0;
    world.turn();
    slow.is_frozen = true;
    ASSERT_TRUE(reaches(server, healthy, bulk_to(healthy))) << millisecond;
    world.run_for(1ms);
  }
  EXPECT_GT(server.host.queued(), 200U);
  EXPECT_EQ(server.host.queued_on_first_rings(), 0U);
  slow.is_frozen = false;
  // Its ring may overrun, at a millisecond each time.
  EXPECT_TRUE(all_arrive(to_slow, slow, 5ms));
}

TEST_F(Scene, S1_APeerThatHasStoppedDoesNotSetThePaceOfARingThatItShares) {
  NodeConfig config = in_mode(Mode::kConnected);
  config.queues = 1;
  config.kernel.rings = 2;
  Node& server = add(config);
  Node& stopped = add();
  Node& healthy = add();
  warm_up(server, stopped);
  warm_up(server, healthy);
  stopped.is_frozen = true;
  Ids ids;
  for (uint16_t count = 0; count < 300; ++count) {
    server.host.send(bulk_to(stopped, count % 2));
    ids.push_back(server.host.send(bulk_to(healthy)));
    if (count == 10) world.settle();
  }
  EXPECT_TRUE(all_arrive(ids, healthy, 3 * kPatience));
}

TEST_F(Scene, S1_SlowDatagramPeersDoNotSetThePaceOfAConnection) {
  world.change_subnet().set_traits({.is_congested = true});
  NodeConfig config = in_mode(Mode::kConnected);
  config.queues = 1;
  config.kernel.rings = 32;
  Node& server = add(config);
  Node& slow = add(datagram_only());
  Node& other = add(datagram_only());
  Node& connected = add();
  Load load(world, server);
  for (Node* client : {&slow, &other, &connected}) {
    warm_up(server, *client);
    load.add(*client, bulk_to(*client), 40);
  }
  world.change_subnet().set_rate(10 * kGigabit);
  for (int step = 0; step < 1000; ++step) {
    slow.is_frozen = true;
    load.run_for(100us);
    slow.is_frozen = step % 40 != 0;
    world.turn();
  }
  ASSERT_LT(load.bytes_at(slow), 100 * kBytesPerMillisecond);
  EXPECT_GT(load.bytes_at(connected), 700 * kBytesPerMillisecond);
}

TEST_F(Scene, S1_AStoppedPeerHoldsOnlyItsShareOfLargeBuffersHoweverShortItsPackets) {
  NodeConfig config = in_mode(Mode::kConnected);
  config.queues = 1;
  Node& server = add(config);
  Node& client = add();
  warm_up(server, client);
  // That raises the byte limit.
  ASSERT_TRUE(all_arrive(burst(server, bulk_to(client), 200), client, 0s));
  client.is_frozen = true;
  burst(server, {.to = client.host.address(), .size = 3000}, 1000);
  world.run_for(kPatience / 2);
  EXPECT_GE(server.link->queues().front().datapath().pool().large_left(),
            PacketPool::kLargeCount / 2);
}

TEST_P(Fairness, Q2_AFewShortPacketsAtOnceDoNotMoveTheirFlowBehindTheHeavyOnes) {
  Node& server = add_server();
  Node& client = add_client(server);
  world.change_subnet().set_rate(kGigabit);
  Load load(world, server);
  load.add_on_each_queue(client, bulk_to(client), 16, 10);
  load.run_for(100ms);
  const uint64_t moved = server[Count::kTxSteered];
  const Ids ids = burst(server, {.to = client.host.address(), .size = 100, .port = 7}, 5);
  load.run_for(50ms);
  EXPECT_EQ(arrived(ids, client), ids.size());
  EXPECT_EQ(server[Count::kTxSteered], moved);
}

TEST_F(Scene, S1_WithOneRingAHealthyPeerLosesNothingForAnOldPacketToAnother) {
  NodeConfig config = in_mode(Mode::kConnected);
  config.kernel.rings = 1;
  Node& server = add(config);
  Node& client = add();
  Node& third = add();
  warm_up(server, client);
  warm_up(server, third);
  world.change_subnet().set_rate(10 * kGigabit);
  Load load(world, server);
  load.add_on_each_queue(client, bulk_to(client), 16, 8);
  load.run_for(5ms);
  world.run_for(1s);
  load.run_for(50ms);
  EXPECT_EQ(server.counters().total_drops(), 0U);
}

TEST_F(Scene, AFullShareCostsTheLongestFlowAndNotItsNeighbours) {
  NodeConfig config = in_mode(Mode::kConnected, 16);
  config.queues = 1;
  config.kernel.rings = 1;
  Node& server = add(config);
  Node& client = add();
  warm_up(server, client);
  client.is_frozen = true;
  burst(server, {.to = client.host.address(), .port = 1}, 2 * kSharePackets);
  const Ids modest = burst(server, {.to = client.host.address(), .port = 2}, 50);
  world.run_for(2 * kPatience);
  EXPECT_GT(server[Drop::kTxPeerStalled], 0U);
  client.is_frozen = false;
  EXPECT_TRUE(all_arrive(modest, client, 1s));
}

TEST_F(Scene, MoreFlowsThanAreKeptEmptyAllLeaveInOrder) {
  Node& server = add(in_mode(Mode::kDatagram, 4));
  Node& client = add();
  warm_up(server, client);
  world.change_subnet().set_rate(kGigabit);
  Ids ids;
  for (size_t count = 0; count < 12 * FlowQueues::kMaxEmptyFlows; ++count) {
    const auto port = static_cast<uint16_t>(count % (6 * FlowQueues::kMaxEmptyFlows));
    ids.push_back(server.host.send({.to = client.host.address(), .size = 200, .port = port}));
  }
  world.run_for(1s);
  EXPECT_EQ(arrived(ids, client), ids.size());
  EXPECT_EQ(world.ledger().overtaken(), 0U);
  expect_all_at_rest();
}

TEST(RoundRobin, OnlyAMemberThatWasIdleGoesFirst) {
  struct Member {
    static bool is_empty() { return false; }
    Turn<Member> turn;
  };
  Member waiting;
  Member busy;
  Member idle;
  RoundRobin<Member> round;
  round.add(waiting, true);
  round.add(busy, true);
  round.add(idle);
  for (Member* expected : {&idle, &waiting, &busy, &idle}) {
    EXPECT_EQ(round.current([](Member& /*member*/) {}), expected);
    expected->turn.deficit = 0;
  }
}

TEST(ByteLimit, GrowsWhenTheAdapterRunsDryAndShrinksByWhatWasNeverNeeded) {
  ByteLimit bytes;
  TimePoint now{1h};
  const auto fill = [&] {
    size_t added = 0;
    for (; bytes.has_room(); added += 1000) bytes.add(1000, now);
    return added;
  };
  for (int round = 0; round < 10; ++round) {
    bytes.remove(fill());
    bytes.adjust(now);
  }
  EXPECT_EQ(bytes.limit(), ByteLimit::kMost);

  for (int round = 0; round < 1000; ++round) {
    fill();
    bytes.remove(2000);
    bytes.adjust(now += 1ms);
  }
  EXPECT_EQ(bytes.limit(), ByteLimit::kLeast);
}

TEST(ByteLimit, StaysAsItIsWhileItHoldsNothingBack) {
  ByteLimit bytes;
  for (TimePoint now{1h}; now < TimePoint{1h + 1s}; now += 1ms) {
    bytes.add(1000, now);
    bytes.remove(1000);
    bytes.adjust(now);
  }
  EXPECT_EQ(bytes.limit(), ByteLimit::kFirst);
}

}  // namespace
}  // namespace ipoib::sim
