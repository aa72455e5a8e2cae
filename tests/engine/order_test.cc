// A flow keeps its order when it changes its ring, its transport or its receiving thread.
#include "tests/engine/scene.h"

namespace ipoib::sim {
namespace {

class Order : public Scene {
 protected:
  Node& add_with(unsigned queues, Mode mode = Mode::kDatagram) {
    NodeConfig config = in_mode(mode);
    config.queues = queues;
    return add(config);
  }

  // The flow moves to a bulk ring while its last frames for the first ring are still in the qdisc.
  Ids move_with_stragglers(Node& from, const Message& message) {
    burst(from, message, 3);
    from.host.hold_before_first_rings();
    burst(from, message, 2);
    world.settle();
    EXPECT_EQ(from[Count::kTxSteered], 1U);
    const Ids later = burst(from, message, 2);
    world.run_for(Steering::kLongestArrival / 2);
    return later;
  }

  static void send_on_many_flows(Node& from, const Node& to, Ids& ids, size_t each = 1) {
    for (size_t count = 0; count < 32 * each; ++count) {
      ids.push_back(
          from.host.send({.to = to.host.address(), .port = static_cast<uint16_t>(count % 32)}));
    }
  }

  void TearDown() override { EXPECT_EQ(world.ledger().overtaken(), 0U); }
};

Message stream_to(const Node& node) {
  return {node.host.address(), 60'000, IpProtocol::kTcp, true, 1900};
}

TEST_F(Order, Q4_ABulkRingWaitsForWhatAQdiscStillHoldsForTheFirst) {
  Node& a = add();
  Node& b = add();
  warm_up(a, b);
  const Ids later = move_with_stragglers(a, stream_to(b));
  EXPECT_EQ(arrived(later, b), 0U);
  a.host.release_first_rings(false);
  EXPECT_TRUE(all_arrive(later, b, 0s));
}

TEST_F(Order, ButNotForLongIfTheQdiscHasDroppedIt) {
  Node& a = add();
  Node& b = add();
  warm_up(a, b);
  const Ids later = move_with_stragglers(a, stream_to(b));
  a.host.release_first_rings(true);
  EXPECT_TRUE(all_arrive(later, b, Steering::kLongestArrival));
}

TEST_F(Order, NorForLongerWhileOtherFlowsKeepMoving) {
  Node& a = add_with(1);
  Node& b = add();
  warm_up(a, b);
  const Ids later = move_with_stragglers(a, stream_to(b));
  a.host.release_first_rings(true);
  for (Message other = stream_to(b); ++other.port <= 4;
       world.run_for(Steering::kLongestArrival / 3))
    burst(a, other, 3);
  EXPECT_EQ(a[Count::kTxSteered], 5U);
  EXPECT_EQ(arrived(later, b), later.size());
}

TEST_F(Order, AFlowThatHasBecomeLightMovesBackAndTheLinkSleeps) {
  Node& a = add();
  Node& b = add();
  warm_up(a, b);
  for (uint64_t round = 1; round <= 3; ++round) {
    EXPECT_TRUE(all_arrive(burst(a, stream_to(b), 5), b, 0s));
    EXPECT_EQ(a[Count::kTxSteered], round);
    a.host.send(stream_to(b));
    EXPECT_EQ(a.host.queued_on_first_rings(), 0U);
    world.run_for(3 * Steering::kPeriod);
  }
  world.run_for(15min);
  const uint64_t sleeps = a[Count::kSleeps];
  world.run_for(1h);
  EXPECT_EQ(a[Count::kSleeps], sleeps);
}

TEST_F(Order, Q4_DatagramsWaitForWhatIsStillOnTheConnection) {
  for (const unsigned queues : {1, 4}) {
    Node& a = add_with(queues, Mode::kConnected);
    Node& b = add_with(queues, Mode::kConnected);
    introduce(a, b);
    Ids ids;
    send_on_many_flows(a, b, ids);
    world.run_for(2s);

    b.is_frozen = true;
    send_on_many_flows(a, b, ids, 10);
    world.settle();
    a.interface().set_mode(Mode::kDatagram);
    a.wake();
    world.settle();
    send_on_many_flows(a, b, ids, 3);
    world.settle();
    b.is_frozen = false;
    // They overrun its ring once.
    EXPECT_TRUE(all_arrive(ids, b, 1ms));
  }
}

TEST_F(Order, Q4_AConnectionWaitsForDatagramsThatAnotherThreadHasYetToDeliver) {
  for (size_t slow = 1; slow < 4; ++slow) {
    Node& a = add_with(4);
    Node& b = add_with(4, Mode::kConnected);
    warm_up(a, b);
    b.queues[slow].is_frozen = true;
    Ids ids;
    send_on_many_flows(a, b, ids);
    world.settle();
    ASSERT_LT(arrived(ids, b), ids.size());

    a.interface().set_mode(Mode::kConnected);
    a.wake();
    for (int round = 0; round < 3; ++round) {
      world.run_for(1ms);
      send_on_many_flows(a, b, ids);
    }
    world.run_for(1ms);
    b.queues[slow].is_frozen = false;
    EXPECT_TRUE(all_arrive(ids, b, 0s));
    send_on_many_flows(a, b, ids);
    EXPECT_TRUE(all_arrive(ids, b, 0s));
    EXPECT_GE(a[Count::kTxRcPackets], 32U);
  }
}

TEST_F(Order, ALostFenceHoldsAFlowUpOnlyBriefly) {
  Node& a = add_with(1, Mode::kConnected);
  Node& b = add_with(2, Mode::kConnected);
  warm_up(a, b);
  ASSERT_TRUE(reaches(a, b));
  a.interface().set_mode(Mode::kDatagram);
  a.wake();
  world.settle();

  world.set_fault(Fault::kLoss, kCertain);
  const Ids ids = burst(a, {.to = b.host.address()}, 3);
  world.settle();
  world.set_fault(Fault::kLoss, 0);
  EXPECT_FALSE(all_arrive(ids, b, 100ms));
  EXPECT_TRUE(all_arrive(ids, b, 200ms));
}

TEST_F(Order, WhatASlowQueueLetsOverrunTheRingIsCountedAndTheRestKeepsItsOrder) {
  Node& a = add_with(1);
  Node& b = add_with(4);
  warm_up(a, b);
  const auto missing = [&] { return a[Count::kTxPackets] - b[Count::kRxPackets]; };
  const uint64_t before = missing();
  b.queues[2].is_frozen = true;
  for (Message message = stream_to(b); message.port < 256; ++message.port) a.host.send(message);
  world.settle();
  b.queues[2].is_frozen = false;
  world.settle();
  EXPECT_NE(missing(), before);
  EXPECT_EQ(missing() - before, world.fabric().discards().counts[raw(soft::Discard::kNoBuffer)]);
}

TEST_F(Order, DatagramsAreSpreadOverTheQueuesAndASlowOneLosesNone) {
  Node& a = add_with(1);
  // The adapter goes on placing them, so its ring must hold what the slow queue leaves waiting.
  Node& b = add({.link = {.datapath = {.datagram_receive_depth = 8192}}, .queues = 4});
  warm_up(a, b);
  b.queues[2].is_frozen = true;
  Ids ids;
  // Several times what a ring between two threads holds.
  for (size_t count = 0; count < 256; ++count) {
    Message message = stream_to(b);
    message.port = count % 64;
    ids.push_back(a.host.send(message));
  }
  world.settle();
  EXPECT_LT(arrived(ids, b), ids.size() / 2);
  b.queues[2].is_frozen = false;
  EXPECT_TRUE(all_arrive(ids, b, 0s));

  for (size_t queue = 1; queue < 4; ++queue) {
    EXPECT_GT(b.queue(queue).counters()[Count::kRxCoalesced], b[Count::kRxCoalesced] / 6) << queue;
  }
  expect_all_at_rest();
}

TEST_F(Order, Q4_FragmentsStayWithTheirFlow) {
  Node& a = add_with(1);
  Node& b = add_with(4);
  warm_up(a, b);
  Ids ids;
  for (size_t count = 0; count < 400; ++count) {
    ids.push_back(a.host.send({.to = b.host.address(),
                               .size = count % 3 == 0 ? 5000U : 100U,
                               .dont_fragment = false,
                               .port = static_cast<uint16_t>(count % 8)}));
  }
  EXPECT_TRUE(all_arrive(ids, b, 0s));
  EXPECT_GT(a[Count::kTxFragmented], 100U);
}

}  // namespace
}  // namespace ipoib::sim
