// The ways in which send queues have wedged in other drivers. docs/guarantees.md names each.
#include "tests/engine/scene.h"
#include "tests/engine/stranger.h"

namespace ipoib::sim {
namespace {

using Sending = InBothModes;
INSTANTIATE_TEST_SUITE_P(, Sending, kBothModes, mode_name);

TEST_P(Sending, F1_ABurstLeavesARingOfFourWithNoLaterPacketAndNoTimer) {
  Node& a = add(in_mode(GetParam(), 4));
  Node& b = add(in_mode(GetParam(), 4));
  warm_up(a, b);

  // More than a share, so that reading from the host stops and must start again too.
  const Ids ids = burst(a, {.to = b.host.address()}, 3 * kSharePackets);
  world.settle();

  EXPECT_EQ(arrived(ids, b), ids.size());
  EXPECT_EQ(world.ledger().overtaken(), 0U);
  EXPECT_GT(a[Count::kTxQueueStops], 0U);
  EXPECT_EQ(a[Count::kTxQueueWakes], a[Count::kTxQueueStops]);
  EXPECT_EQ(a[Count::kTxRcPackets] >= ids.size(), GetParam() == Mode::kConnected);
  expect_all_at_rest();
}

TEST_P(Sending, F1_OneFrameOfManySegmentsLeavesARingOfTwo) {
  Node& a = add(in_mode(GetParam(), 2));
  Node& b = add(in_mode(GetParam(), 2));
  warm_up(a, b);
  EXPECT_TRUE(reaches(a, b, {b.host.address(), 65535, IpProtocol::kTcp, true, 48}));
  expect_all_at_rest();
}

TEST_P(Sending, F2_NoWakeUpIsLostOnEitherKindOfAdapter) {
  constexpr Duration kLateness = 100us;
  for (const bool is_eager : {false, true}) {
    NodeConfig config = in_mode(GetParam(), 2);
    config.profile.event_for_queued_entries = is_eager;
    Node& a = add(config);
    Node& b = add(config);
    warm_up(a, b);
    // Late completions show at random between any two calls: poll, arm, poll and sleep.
    world.set_fault(Fault::kLateCompletion, kLateness / 1us);

    const Ids ids = burst(a, {.to = b.host.address()}, 400);
    // One wake-up left to the shortest timer would use up most of this.
    EXPECT_TRUE(all_arrive(ids, b, kLateness * static_cast<int>(ids.size())));
    world.run_for(kLateness);
    expect_all_at_rest();
    world.set_fault(Fault::kLateCompletion, 0);
  }
}

TEST_P(Sending, F2_SpuriousEventsAreHarmless) {
  Node& a = add(in_mode(GetParam(), 2));
  Node& b = add(in_mode(GetParam(), 2));
  warm_up(a, b);
  world.set_fault(Fault::kLateCompletion, 100);
  world.set_fault(Fault::kSpuriousEvent, kCertain / 2);

  EXPECT_TRUE(all_arrive(burst(a, {.to = b.host.address()}, 200), b, 20ms));
  EXPECT_GT(world.strikes(Fault::kSpuriousEvent), 0U);
}

TEST_P(Sending, F3_FailedCompletionsWithGarbageFieldsAreHandled) {
  Node& a = add(in_mode(GetParam(), 8));
  Node& b = add(in_mode(GetParam(), 8));
  warm_up(a, b);
  const LinkAddress address = a.interface().address();

  for (int round = 0; round < 20; ++round) {
    world.set_fault(Fault::kSendError, kCertain / 10);
    burst(a, {.to = b.host.address()}, 50);
    world.settle();
    world.set_fault(Fault::kSendError, 0);
    world.settle();
    expect_all_at_rest();
    world.run_for(2s);
  }
  EXPECT_GT(a[Drop::kTxCompletionError], 10U);
  EXPECT_GT(a[Drop::kTxFlushed], 0U);
  EXPECT_EQ(a[Count::kTxWatchdogTimeouts], 0U);
  EXPECT_EQ(a.interface().address(), address);
  EXPECT_TRUE(reaches(a, b));
}

TEST_F(Scene, F3_AReceiveFloodLeavesSendsAndTimersTheirTurn) {
  Node& a = add();
  Node& b = add();
  warm_up(a, b);
  Stranger stranger(world, a);
  for (size_t count = 0; count < 20 * Datapath::kReceiveBudget; ++count) {
    stranger.send(EtherType{0x9999}, {});
  }
  const uint64_t received = a[Count::kRxPackets];
  const uint64_t posted = a[Count::kTxPosted];
  const uint64_t joins = a[Count::kSaRequests];
  a.host.send({.to = b.host.address()});
  a.host.join(kGroupV4);

  world.turn();
  EXPECT_EQ(a[Count::kRxPackets], received + Datapath::kReceiveBudget);
  EXPECT_EQ(a[Count::kTxPosted], posted + 1);
  EXPECT_EQ(a[Count::kSaRequests], joins + 1);
}

TEST_P(Sending, F3_ALongUnsignalledRunNeverFillsTheRing) {
  Node& a = add(in_mode(GetParam(), 16));
  Node& b = add(in_mode(GetParam(), 16));
  warm_up(a, b);
  // Chains of every length, each followed by silence.
  for (size_t count = 1; count <= 70; ++count) {
    const Ids ids = burst(a, {.to = b.host.address()}, count);
    world.settle();
    ASSERT_EQ(arrived(ids, b), count);
    ASSERT_EQ(a[Count::kTxPosted], a[Count::kTxCompleted]);
  }
  EXPECT_EQ(a.counters().total_drops(), 0U);
}

TEST_P(Sending, F4_PostedEqualsCompletedAsSoonAsTrafficStops) {
  Node& a = add(in_mode(GetParam()));
  Node& b = add(in_mode(GetParam()));
  warm_up(a, b);
  world.set_fault(Fault::kLateCompletion, 1000);

  burst(a, {.to = b.host.address()}, 5);
  world.run_for(1ms);
  EXPECT_EQ(a[Count::kTxPosted], a[Count::kTxCompleted]);
  expect_all_at_rest();
}

TEST_P(Sending, F4_TeardownSendsWhatWasTaken) {
  Node& a = add(in_mode(GetParam(), 4));
  Node& b = add(in_mode(GetParam(), 4));
  warm_up(a, b);
  world.set_fault(Fault::kLateCompletion, 1000);
  const Ids ids = burst(a, {.to = b.host.address()}, 32);
  world.turn();
  ASSERT_GT(a.backlog(), 0U);

  world.stop(a);
  EXPECT_TRUE(all_arrive(ids, b, 10ms));
}

TEST_P(Sending, F4_TeardownDrainsSendsThatCannotComplete) {
  Node& a = add(in_mode(GetParam(), 16));
  Node& b = add(in_mode(GetParam(), 16));
  warm_up(a, b);
  world.set_fault(Fault::kLostCompletion, kCertain);
  burst(a, {.to = b.host.address()}, 100);
  world.settle();
  ASSERT_GT(a[Count::kTxPosted], a[Count::kTxCompleted]);

  a.interface().shut_down(world.now());
  a.wake();
  ASSERT_TRUE(world.run_until([&] { return a.interface().has_finished(); }, 3s));
  EXPECT_EQ(a[Count::kTxPosted], a[Count::kTxCompleted]);
  EXPECT_NO_THROW(check_at_rest(a));
}

TEST_P(Sending, F4_TheWatchdogResetsARingWhoseCompletionsNeverCome) {
  Node& a = add(in_mode(GetParam(), 4));
  Node& b = add(in_mode(GetParam(), 4));
  warm_up(a, b);
  world.set_fault(Fault::kLostCompletion, kCertain);
  burst(a, {.to = b.host.address()}, 20);
  world.run_for(kWatchdogLimit - 1ms);
  EXPECT_EQ(a[Count::kTxWatchdogTimeouts], 0U);
  EXPECT_GT(a.backlog(), 0U);

  world.set_fault(Fault::kLostCompletion, 0);
  world.run_for(30s);
  EXPECT_EQ(a[Count::kTxWatchdogTimeouts], 1U);
  expect_all_at_rest();
  EXPECT_TRUE(reaches(a, b));
}

TEST_F(Scene, F4_TheWatchdogDoesNotCountTheTimeThatWeWereStopped) {
  Node& a = add(in_mode(Mode::kConnected));
  Node& b = add(in_mode(Mode::kConnected));
  warm_up(a, b);
  b.is_frozen = true;
  const Ids ids = burst(a, {.to = b.host.address()}, 5);
  world.settle();
  a.is_frozen = true;
  world.run_for(10min);

  a.is_frozen = false;
  world.settle();
  EXPECT_EQ(a[Count::kTxWatchdogTimeouts], 0U);
}

TEST_P(Sending, F5_WakeUpsPerPacketFallWithLoadAndAnIdleLinkSleeps) {
  Node& a = add(in_mode(GetParam()));
  Node& b = add(in_mode(GetParam()));
  warm_up(a, b);
  const auto sleeps_for_bursts_of = [&](size_t size) {
    const uint64_t before = a[Count::kSleeps] + b[Count::kSleeps];
    for (size_t sent = 0; sent < 256; sent += size) {
      burst(a, {.to = b.host.address()}, size);
      world.settle();
    }
    return a[Count::kSleeps] + b[Count::kSleeps] - before;
  };
  EXPECT_LT(10 * sleeps_for_bursts_of(128), sleeps_for_bursts_of(1));

  world.run_for(15min);
  const uint64_t sleeps = a[Count::kSleeps];
  world.run_for(24h);
  EXPECT_EQ(a[Count::kSleeps], sleeps);
}

TEST_F(Scene, S1_APeerThatStopsAcknowledgingHoldsUpNobody) {
  Node& server = add(in_mode(Mode::kConnected, 16));
  Node& stuck = add(in_mode(Mode::kConnected));
  Node& healthy = add(in_mode(Mode::kConnected));
  warm_up(server, stuck);
  warm_up(server, healthy);
  stuck.is_frozen = true;

  // Through the stall, the connection's failure, and the attempts to open another.
  Ids ids;
  size_t on_time = 0;
  for (int tick = 0; tick < 1000; ++tick) {
    burst(server, {.to = stuck.host.address(), .size = 30000}, 2);
    ids.push_back(server.host.send({.to = healthy.host.address(), .size = 30000}));
    world.run_for(10ms);
    on_time += arrived({ids.back()}, healthy);
  }
  EXPECT_EQ(arrived(ids, healthy), ids.size());
  EXPECT_GE(on_time, ids.size() * 9 / 10);
  EXPECT_GT(server[Drop::kTxPeerStalled], 0U);
}

TEST_P(Sending, S1_AFloodToASlowOrFrozenPeerNeverFillsTheRingThatOthersUse) {
  constexpr size_t kTapRing = 4096;
  world.change_subnet().set_traits({.is_congested = true});
  for (const size_t rings : {1, 8}) {
    NodeConfig config = in_mode(GetParam());
    config.kernel.rings = rings;
    Node& server = add(config);
    Node& slow = add(in_mode(GetParam()));
    Node& healthy = add(in_mode(GetParam()));
    warm_up(server, slow);
    warm_up(server, healthy);

    // 100,000 packets a second. The peer runs for a few turns every 70 ms, and later not at all.
    Ids ids;
    size_t longest_queue = 0;
    for (int millisecond = 0; millisecond < 700; ++millisecond) {
      const Message probe{.to = healthy.host.address()};
      burst(server, beside(server, {.to = slow.host.address(), .size = 1000}, probe), 100);
      ids.push_back(server.host.send(probe));
      longest_queue = std::max(longest_queue, server.host.queued_on_first_rings());
      slow.is_frozen = millisecond % 70 != 0 || millisecond > 400;
      for (int turns = 0; turns < 4; ++turns) world.turn();
      slow.is_frozen = true;
      world.run_for(1ms);
    }
    EXPECT_LT(longest_queue, kTapRing) << rings;
    EXPECT_TRUE(all_arrive(ids, healthy, 20ms)) << rings;
  }
}

TEST_F(Scene, S1_StalledPeersCannotHoldTheWholePool) {
  Node& server = add(in_mode(Mode::kConnected, 16));
  Node& healthy = add(in_mode(Mode::kConnected));
  warm_up(server, healthy);
  for (size_t count = 0; count < 2 * PacketPool::kLargeCount / kShareLargePackets; ++count) {
    Node& stuck = add(in_mode(Mode::kConnected));
    warm_up(server, stuck);
    stuck.is_frozen = true;
  }
  for (Node& node : world.nodes()) {
    if (node.is_frozen)
      burst(server, {.to = node.host.address(), .size = 9000}, kShareLargePackets);
  }
  EXPECT_TRUE(all_arrive(burst(server, {.to = healthy.host.address()}, 1), healthy, 4 * kPatience));
}

TEST_F(Scene, S2_EveryCreditAndBufferIsBackAfterMixedLoadTeardownsAndFailedPosts) {
  Node& a = add(in_mode(Mode::kConnected, 4));
  Node& by_rc = add(in_mode(Mode::kConnected));
  Node& by_ud = add(datagram_only());
  warm_up(a, by_ud);
  for (int round = 0; round < 10; ++round) {
    warm_up(a, by_rc);
    world.set_fault(Fault::kPostFailure, kCertain / 8);
    for (const Node* to : {&by_rc, &by_ud}) {
      burst(a, {to->host.address(), 20000, IpProtocol::kTcp, true, 1000}, 5);
      burst(a, {.to = to->host.address()}, 50);
    }
    for (int turns = 0; turns < round; ++turns) world.turn();
    world.stop(by_rc);
    world.set_fault(Fault::kPostFailure, 0);
    world.start(by_rc);
    world.run_for(10s);
    expect_all_at_rest();
  }
  EXPECT_GT(a[Drop::kTxPostFailed], 0U);

  // A ring with all its credits takes its depth with no completion.
  world.set_fault(Fault::kLostCompletion, kCertain);
  const uint64_t posted = a[Count::kTxPosted];
  burst(a, {.to = kIpv4Broadcast}, 10);
  world.settle();
  EXPECT_EQ(a[Count::kTxPosted], posted + 4);
}

struct AdapterWithEvent : ForwardingAdapter {
  using ForwardingAdapter::ForwardingAdapter;
  std::optional<AdapterEvent> next_event() override {
    return event ? std::exchange(event, std::nullopt) : ForwardingAdapter::next_event();
  }
  std::optional<AdapterEvent> event;
};

TEST_F(Scene, S2_ResettingTheQueuePairUnderLoadCostsNoReceiveBuffer) {
  Node& b = add();
  const auto wrap = [](Port& port) {
    port.adapters[0] = std::make_unique<AdapterWithEvent>(std::move(port.adapters[0]));
  };
  // More than the turns of a recovery would poll anyway.
  constexpr uint32_t kDepth = 4 * Datapath::kReceiveBudget;
  Node& a = add({.link = {.datapath = {.datagram_receive_depth = kDepth}}, .wrap = wrap});
  warm_up(b, a);

  dynamic_cast<AdapterWithEvent&>(*a.hca.adapters[0]).event = {IBV_EVENT_QP_FATAL,
                                                               a.interface().address().id.qpn};
  a.queue().poll(world.now());
  // These are in the CQ when the recovery starts.
  Stranger stranger(world, a);
  for (uint32_t count = 0; count < kDepth; ++count) {
    stranger.send(EtherType{0x9999}, {});
    a.hca.adapters[0]->advance(world.now());
  }
  world.settle();
  EXPECT_EQ(a[Count::kTxQueueResets], 1U);
  EXPECT_EQ(a[Drop::kRxUnknownType], kDepth);
  EXPECT_TRUE(reaches(b, a));
}

TEST_F(Scene, S2_NorDoesItWhenTheQueuePairWentOnReceivingWhileItsSendsDrained) {
  Node& b = add();
  Node& a = add({.link = {.datapath = {.datagram_receive_depth = 4}}});
  warm_up(b, a);
  for (const uint32_t level : {kCertain, 0U}) {
    world.set_fault(Fault::kSendError, level);
    world.set_fault(Fault::kLostCompletion, level);
    burst(a, {.to = b.host.address()}, 2);
    world.settle();
  }
  ASSERT_TRUE(world.run_until([&] { return a[Count::kTxQueueResets] == 1; }, 2 * kWatchdogLimit));

  // These complete in the turn in which it gives up on its sends.
  a.is_frozen = true;
  world.run_for(kDrainLimit);
  Stranger stranger(world, a);
  for (int count = 0; count < 4; ++count) stranger.send(EtherType{0x9999}, {});
  a.is_frozen = false;
  world.settle();
  EXPECT_EQ(a[Drop::kRxUnknownType], 4U);
  EXPECT_TRUE(reaches(b, a));
}

TEST_F(Scene, ReceiveBuffersThatWereRefusedArePostedLater) {
  Node& a = add();
  Node& b = add({.link = {.datapath = {.datagram_receive_depth = 4}}});
  warm_up(a, b);
  world.set_fault(Fault::kReceivePostFailure, kCertain);
  EXPECT_FALSE(all_arrive(burst(a, {.to = b.host.address()}, 8), b, 1s));
  EXPECT_GT(b[Count::kRxPostFailures], 0U);

  world.fabric().subnet().faults.clear();
  world.run_for(1s);
  for (int ring = 0; ring < 2; ++ring)
    EXPECT_TRUE(all_arrive(burst(a, {.to = b.host.address()}, 4), b, 0s));
}

}  // namespace
}  // namespace ipoib::sim
