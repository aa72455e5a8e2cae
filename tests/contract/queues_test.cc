// Queue pair states, queue depths, signalling, arming and flushes.
#include "datapath/base/error.h"
#include "tests/contract/contract.h"

namespace ipoib::contract {
namespace {

// An adapter may round a depth up, though not by this much.
constexpr uint32_t kFarPastTheDepth = 8 * kDepth;
// Too long to be sent inline, where the key is never looked at.
constexpr size_t kLongSend = 1000;

ibv_send_wr& chain_of(Node& node, size_t length, const DatagramTarget& target, unsigned flags) {
  ibv_send_wr* first = nullptr;
  while (length-- > 0) {
    ibv_send_wr& request = node.request(length, pattern(8, length), target);
    request.send_flags = flags;
    request.next = std::exchange(first, &request);
  }
  return *first;
}

int send_with_a_bad_key(Node& node, QueuePair& qp, const DatagramTarget& target) {
  ibv_send_wr& request = node.request(0, pattern(kLongSend), target);
  request.sg_list[0].lkey ^= 0x5500U;
  request.send_flags = 0;
  return Node::post(qp, request);
}

TEST_P(Contract, QueuePairPassesThroughEachStateInTurn) {
  QueuePair& qp = a.create(a.config(IBV_QPT_UD));
  EXPECT_GT(raw(qp.number()), 1U);
  EXPECT_EQ(qp.state(), IBV_QPS_RESET);
  EXPECT_EQ(move_queue_pair(qp, IBV_QPS_RTR), EINVAL);
  EXPECT_EQ(move_queue_pair(qp, IBV_QPS_RTS), EINVAL);
  EXPECT_EQ(move_queue_pair(qp, IBV_QPS_INIT), EINVAL) << "it needs a port and keys";
  EXPECT_EQ(qp.state(), IBV_QPS_RESET);

  const DatagramSettings settings{a.port.number, 0, kQkey};
  ASSERT_EQ(start_queue_pair(qp, settings), 0);
  EXPECT_EQ(qp.state(), IBV_QPS_RTS);
  EXPECT_EQ(start_queue_pair(qp, settings), EINVAL);
  ASSERT_EQ(move_queue_pair(qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(qp.state(), IBV_QPS_ERR);
  EXPECT_EQ(move_queue_pair(qp, IBV_QPS_RTS), EINVAL);
  ASSERT_EQ(move_queue_pair(qp, IBV_QPS_RESET), 0);
  EXPECT_EQ(qp.state(), IBV_QPS_RESET);
}

TEST_P(Contract, TransitionRefusesAttributesOfTheOtherTransport) {
  EXPECT_EQ(start_queue_pair(a.create(a.config(IBV_QPT_RC)), DatagramSettings{a.port.number}),
            EINVAL);
  EXPECT_EQ(start_queue_pair(a.create(a.config(IBV_QPT_UD)), ConnectedSettings{a.port.number}),
            EINVAL);
}

TEST_P(Contract, QueuesDeeperThanTheLimitsAreRefused) {
  const AdapterLimits limits = a.adapter->limits();
  QueuePairConfig config = a.config(IBV_QPT_UD);
  config.send_depth = 2 * limits.queue_depth + 1;
  EXPECT_THROW(a.create(config), Error);
  EXPECT_THROW(a.adapter->create_completion_queue(2 * limits.completion_queue_depth + 1), Error);
}

TEST_P(Contract, ReceiveRingsTakeTheirDepthAndThenRefuse) {
  std::vector<ReceiveRing*> rings = {&a.start_datagrams()};
  if (a.adapter->limits().has_srq) rings.push_back(&a.create_srq(kDepth));
  for (ReceiveRing* ring : rings) {
    uint32_t posted = 0;
    int error = 0;
    while (posted < kFarPastTheDepth && (error = a.post_receive(*ring, 64)) == 0) ++posted;
    EXPECT_GE(posted, kDepth);
    EXPECT_EQ(error, ENOMEM);
  }
}

TEST_P(Contract, ChainIsAcceptedUpToTheFirstBadRequest) {
  QueuePair& sender = a.start_datagrams();
  const DatagramTarget target = a.target(path(a, b), b.start_datagrams(8).number());
  ibv_send_wr& first = chain_of(a, 4, target, IBV_SEND_SIGNALED);
  std::vector<ibv_sge> too_many(100, first.sg_list[0]);
  ibv_send_wr* bad = first.next->next;
  bad->sg_list = too_many.data();
  bad->num_sge = static_cast<int>(too_many.size());

  ibv_send_wr* refused = nullptr;
  EXPECT_GT(sender.post_send(&first, &refused), 0);
  EXPECT_EQ(refused, bad);
  ASSERT_EQ(a.send(sender, 9, pattern(8, 9), target), 0);
  wait_for(a.sent, 3);
  wait_for(b.received, 3);
  EXPECT_EQ(a.sent[1].wr_id, 1U);
  EXPECT_EQ(a.sent[2].wr_id, 9U);
  EXPECT_EQ(b.datagram(2), pattern(8, 9));
}

TEST_P(Contract, ChainIsAcceptedUpToAFullRing) {
  QueuePair& sender = a.start_datagrams();
  const DatagramTarget target = a.target(path(a, b), b.start_datagrams().number());
  ibv_send_wr* refused = nullptr;
  ASSERT_EQ(sender.post_send(&chain_of(a, kFarPastTheDepth, target, IBV_SEND_SIGNALED), &refused),
            ENOMEM);
  const uint64_t accepted = refused->wr_id;
  EXPECT_GE(accepted, kDepth);

  wait_for(a.sent, accepted);
  for (uint64_t id = 0; id < accepted; ++id) EXPECT_EQ(a.sent[id].wr_id, id);
  refused->next = nullptr;
  EXPECT_EQ(Node::post(sender, *refused), 0);
}

TEST_P(Contract, OneSignalledSendFreesTheUnsignalledOnesBeforeIt) {
  QueuePair& sender = a.start_datagrams();
  const DatagramTarget target = a.target(path(a, b), b.start_datagrams().number());
  for (uint64_t round = 0; round < 10; ++round) {
    ASSERT_EQ(Node::post(sender, chain_of(a, kDepth - 1, target, 0)), 0);
    ASSERT_EQ(a.send(sender, 1000 + round, pattern(8), target), 0);
    wait_for(a.sent, round + 1);
    ASSERT_EQ(a.sent[round].wr_id, 1000 + round);
  }
}

TEST_P(Contract, UnsignalledSendsHoldTheirSlots) {
  SKIP_WITHOUT(Ability::kSlotsHeldUntilPolled);
  QueuePair& sender = a.start_datagrams();
  QueuePair& receiver = b.start_datagrams();
  const DatagramTarget target = a.target(path(a, b), receiver.number());
  int error = 0;
  for (uint32_t count = 1; count < kFarPastTheDepth && error == 0; ++count) {
    ASSERT_EQ(b.post_receive(receiver, 64), 0);
    error = Node::post(sender, chain_of(a, 1, target, 0));
    if (error == 0) wait_for(b.received, count);
  }
  EXPECT_EQ(error, ENOMEM);
  EXPECT_TRUE(a.sent.empty());
}

TEST_P(Contract, ArmingRaisesOneEventAndNoMore) {
  QueuePair& sender = a.start_datagrams();
  const DatagramTarget target = a.target(path(a, b), b.start_datagrams(8).number());
  // From here on only this test arms, and only the one queue.
  const auto own_cq = b.adapter->create_completion_queue(2 * kDepth);
  b.polls_sends = b.polls_receives = false;
  QueuePairConfig config = b.config(IBV_QPT_UD);
  config.receive_cq = own_cq.get();
  const auto receiver = b.adapter->create_queue_pair(config);
  ASSERT_EQ(start_queue_pair(*receiver, DatagramSettings{b.port.number, 0, kQkey}), 0);
  const auto deliver = [&] {
    ASSERT_EQ(b.post_receive(*receiver), 0);
    ASSERT_EQ(a.send(sender, 0, pattern(8), {target.address_handle, receiver->number(), kQkey}), 0);
    const TimePoint limit = std::chrono::steady_clock::now() + 30s;
    for (ibv_wc completion{}; own_cq->poll({&completion, 1}) != 1; b.turn()) {
      a.turn();
      b.adapter->clear_descriptor();
      ASSERT_LT(std::chrono::steady_clock::now(), limit);
    }
  };

  deliver();
  for (const unsigned events : {1, 2}) {
    own_cq->arm();
    deliver();
    deliver();
    wait_until([&] { return b.completion_events >= events; });
    b.adapter->clear_descriptor();
    b.turn();
    EXPECT_EQ(b.completion_events, events);
  }
}

TEST_P(Contract, PollTakesNoMoreThanItIsGiven) {
  b.polls_receives = false;
  const DatagramTarget target = a.target(path(a, b), b.start_datagrams(5).number());
  ASSERT_EQ(Node::post(a.start_datagrams(), chain_of(a, 5, target, IBV_SEND_SIGNALED)), 0);
  wait_for(a.sent, 5);
  settle();
  std::array<ibv_wc, 3> completions{};
  EXPECT_EQ(b.receive_cq->poll(completions), 3);
  EXPECT_EQ(b.receive_cq->poll(completions), 2);
  EXPECT_EQ(completions[1].wr_id, 4U);
  EXPECT_EQ(b.receive_cq->poll(completions), 0);
}

TEST_P(Contract, OverrunOfACompletionQueueIsReported) {
  a.spare_cq = a.adapter->create_completion_queue(2);
  QueuePairConfig config = a.config(IBV_QPT_UD);
  config.send_cq = a.spare_cq.get();
  QueuePair& sender = a.create(config);
  ASSERT_EQ(start_queue_pair(sender, DatagramSettings{a.port.number, 0, kQkey}), 0);
  const DatagramTarget target = a.target(path(a, b), b.start_datagrams().number());
  ASSERT_EQ(Node::post(sender, chain_of(a, kDepth, target, IBV_SEND_SIGNALED)), 0);
  wait_until([&] { return a.has_event(IBV_EVENT_CQ_ERR); });
}

TEST_P(Contract, ErrorStateFlushesReceivesAndLaterSends) {
  QueuePair& qp = a.start_datagrams(3);
  const DatagramTarget target = a.target(path(a, b), b.start_datagrams(1).number());
  ASSERT_EQ(move_queue_pair(qp, IBV_QPS_ERR), 0);
  wait_for(a.received, 3);
  for (uint64_t id = 0; id < 3; ++id) {
    EXPECT_EQ(a.received[id].wr_id, id);
    EXPECT_EQ(a.received[id].status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(Qpn{a.received[id].qp_num}, qp.number());
  }
  ASSERT_EQ(a.send(qp, 5, pattern(8), target), 0);
  wait_for(a.sent, 1);
  EXPECT_EQ(a.sent[0].wr_id, 5U);
  EXPECT_EQ(a.sent[0].status, IBV_WC_WR_FLUSH_ERR);
}

TEST_P(Contract, FailedSendCompletesEvenUnsignalledAndResetRevivesTheQueuePair) {
  QueuePair& sender = a.start_datagrams();
  const Qpn number = sender.number();
  const DatagramTarget target = a.target(path(a, b), b.start_datagrams(2).number());
  ASSERT_EQ(send_with_a_bad_key(a, sender, target), 0);
  wait_for(a.sent, 1);
  // Adapters name this fault differently.
  const ibv_wc_status status = a.sent[0].status;
  const bool may_be_flushed = !GetParam().why_not(Ability::kCauseOfAFailedSend).empty();
  EXPECT_TRUE(status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_QP_OP_ERR ||
              (may_be_flushed && status == IBV_WC_WR_FLUSH_ERR))
      << status;
  EXPECT_EQ(Qpn{a.sent[0].qp_num}, number);

  SKIP_WITHOUT(Ability::kStartAfterReset);
  ASSERT_EQ(move_queue_pair(sender, IBV_QPS_RESET), 0);
  ASSERT_EQ(start_queue_pair(sender, DatagramSettings{a.port.number, 0, kQkey}), 0);
  ASSERT_EQ(a.send(sender, 1, pattern(8), target), 0);
  wait_for(b.received, 1);
  EXPECT_EQ(b.datagram(0), pattern(8));
  EXPECT_EQ(Qpn{b.received[0].src_qp}, number);
}

TEST_P(Contract, SendQueueErrorFlushesSendsButKeepsReceiving) {
  SKIP_WITHOUT(Ability::kSendQueueError);
  QueuePair& failing = a.start_datagrams(1);
  QueuePair& other = b.start_datagrams(1);
  const DatagramTarget target = a.target(path(a, b), other.number());
  ASSERT_EQ(send_with_a_bad_key(a, failing, target), 0);
  ASSERT_EQ(a.send(failing, 1, pattern(8, 1), target), 0);
  wait_for(a.sent, 2);
  EXPECT_EQ(a.sent[1].status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(failing.state(), IBV_QPS_SQE);

  ASSERT_EQ(b.send(other, 0, pattern(8, 2), b.target(path(b, a), failing.number())), 0);
  wait_for(a.received, 1);
  EXPECT_EQ(a.datagram(0), pattern(8, 2));

  ASSERT_EQ(move_queue_pair(failing, IBV_QPS_RTS), 0);
  ASSERT_EQ(a.send(failing, 3, pattern(8, 3), target), 0);
  wait_for(b.received, 1);
  EXPECT_EQ(b.datagram(0), pattern(8, 3));
}

TEST_P(Contract, ResetDiscardsReceivesButKeepsAttachments) {
  SKIP_WITHOUT(Ability::kStartAfterReset);
  join_broadcast(a);
  const MemberRecord group = join_broadcast(b);
  await_forwarding(group);
  QueuePair& receiver = b.start_datagrams(2, group.qkey);
  ASSERT_EQ(receiver.attach(group.mgid, group.mlid), 0);
  ASSERT_EQ(move_queue_pair(receiver, IBV_QPS_RESET), 0);
  ASSERT_EQ(start_queue_pair(receiver, DatagramSettings{b.port.number, 0, group.qkey}), 0);
  ASSERT_EQ(b.post_receive(receiver), 0);

  const DatagramTarget target =
      a.target({.lid = group.mlid, .global = true, .gid = group.mgid, .hop_limit = group.hop_limit},
               kMulticastQpn, group.qkey);
  ASSERT_EQ(a.send(a.start_datagrams(), 0, pattern(8), target), 0);
  wait_for(b.received, 1);
  EXPECT_EQ(b.received[0].wr_id, 2U);
  EXPECT_EQ(b.datagram(0), pattern(8));
}

}  // namespace
}  // namespace ipoib::contract
