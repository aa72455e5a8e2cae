// Reliable connections, with a shared receive queue as IPoIB uses them, if there is one.
#include "tests/contract/contract.h"

namespace ipoib::contract {
namespace {

constexpr size_t kLargestMessage = kIpoibHeaderSize + kConnectedMtu;
constexpr uint8_t kRetryForEver = 7;
// Close to the end, so that every test sees the sequence numbers wrap.
constexpr uint32_t kFirstPsn = kPsnMask - 3;

struct Terms {
  uint8_t ack_timeout = 18;  // 1 s
  uint8_t retries = 6;
  uint8_t rnr_retries = 6;
  uint8_t rnr_timer = 14;  // 1.28 ms
};

struct Pair {
  QueuePair& sender;
  QueuePair& receiver;
};

class Connections : public Contract {
 protected:
  // With no `ring`, the receiver has one of its own. post_receives() then fills the newest such.
  Pair connect(ReceiveRing* ring, const Terms& terms = {}) {
    QueuePairConfig config = b.config(IBV_QPT_RC);
    config.srq = ring;
    const Pair pair{a.create(a.config(IBV_QPT_RC)), b.create(config)};
    start(a, pair.sender, b, pair.receiver, terms);
    start(b, pair.receiver, a, pair.sender, terms);
    ring_ = ring != nullptr ? ring : &pair.receiver;
    return pair;
  }

  void post_receives(unsigned count, size_t size = kLargestMessage) {
    while (count-- > 0) ASSERT_EQ(b.post_receive(*ring_, size), 0);
  }

  ReceiveRing* srq = b.adapter->limits().has_srq ? &b.create_srq(kDepth) : nullptr;

 private:
  void start(Node& node, QueuePair& qp, const Node& peer, const QueuePair& remote,
             const Terms& terms) {
    ASSERT_EQ(start_queue_pair(qp, {.port = node.port.number,
                                    .path = path(node, peer),
                                    .mtu = std::min(node.port.mtu, peer.port.mtu),
                                    .remote_qpn = remote.number(),
                                    .send_psn = kFirstPsn,
                                    .receive_psn = kFirstPsn,
                                    .ack_timeout = terms.ack_timeout,
                                    .retries = terms.retries,
                                    .rnr_retries = terms.rnr_retries,
                                    .rnr_timer = terms.rnr_timer}),
              0);
  }

  ReceiveRing* ring_ = nullptr;
};

TEST_P(Connections, MessagesUpTo64KibArriveWholeAndInOrder) {
  const size_t mtu = decode_mtu(a.port.mtu);
  const std::vector<size_t> sizes{kLargestMessage, 1, mtu - 1, mtu, mtu + 1, 30001, 4, 3 * mtu};
  const Pair pair = connect(srq);
  post_receives(8);
  for (const size_t size : sizes) ASSERT_EQ(a.send(pair.sender, size, pattern(size, size)), 0);
  wait_for(b.received, sizes.size());
  wait_for(a.sent, sizes.size());
  for (size_t index = 0; index < sizes.size(); ++index) {
    EXPECT_TRUE(b.message(index) == pattern(sizes[index], sizes[index])) << sizes[index];
    EXPECT_EQ(Qpn{b.received[index].qp_num}, pair.receiver.number());
    EXPECT_EQ(a.sent[index].wr_id, sizes[index]);
    EXPECT_EQ(a.sent[index].status, IBV_WC_SUCCESS);
  }
}

TEST_P(Connections, BothEndsCanSendWithoutASharedQueue) {
  const Pair pair = connect(nullptr);
  ASSERT_EQ(a.post_receive(pair.sender, 9000), 0);
  ASSERT_EQ(b.post_receive(pair.receiver, 9000), 0);
  ASSERT_EQ(a.send(pair.sender, 0, pattern(9000, 1)), 0);
  ASSERT_EQ(b.send(pair.receiver, 0, pattern(9000, 2)), 0);
  wait_for(a.received, 1);
  wait_for(b.received, 1);
  EXPECT_TRUE(b.message(0) == pattern(9000, 1));
  EXPECT_TRUE(a.message(0) == pattern(9000, 2));
}

TEST_P(Connections, SharedQueueServesEachConnectionInItsOwnOrder) {
  SKIP_WITHOUT_SRQ();
  const std::array pairs{connect(srq), connect(srq)};
  post_receives(40, 64);
  for (uint64_t number = 0; number < 40; ++number) {
    ASSERT_EQ(a.send(pairs[number % 2].sender, number, pattern(64, number)), 0);
  }
  wait_for(b.received, 40);
  std::array<uint64_t, 2> next{0, 1};
  for (size_t index = 0; index < 40; ++index) {
    uint64_t& number = next[Qpn{b.received[index].qp_num} == pairs[0].receiver.number() ? 0 : 1];
    EXPECT_EQ(b.message(index), pattern(64, number));
    number += 2;
  }
}

TEST_P(Connections, SenderWaitsForAReceiverThatIsNotReady) {
  const Pair pair = connect(srq, {.rnr_retries = kRetryForEver});
  ASSERT_EQ(a.send(pair.sender, 0, pattern(5000, 0)), 0);
  ASSERT_EQ(a.send(pair.sender, 1, pattern(5000, 1)), 0);
  settle();
  EXPECT_TRUE(a.sent.empty());

  post_receives(2);
  wait_for(a.sent, 2);
  wait_for(b.received, 2);
  EXPECT_EQ(a.sent[1].status, IBV_WC_SUCCESS);
  EXPECT_TRUE(b.message(0) == pattern(5000, 0));
  EXPECT_TRUE(b.message(1) == pattern(5000, 1));
}

TEST_P(Connections, RnrRetriesRunOutAndTheRestIsFlushed) {
  const Pair pair = connect(srq, {.rnr_retries = 2});
  ibv_send_wr& first = a.request(0, pattern(8));
  first.next = &a.request(1, pattern(8));
  ASSERT_EQ(Node::post(pair.sender, first), 0);
  wait_for(a.sent, 2);
  EXPECT_EQ(a.sent[0].status, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_EQ(a.sent[1].status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(pair.sender.state(), IBV_QPS_ERR);
  EXPECT_EQ(pair.receiver.state(), IBV_QPS_RTS);
}

TEST_P(Connections, RetriesRunOutWhenThePeerIsSilent) {
  const Pair pair = connect(srq, {.ack_timeout = 12, .retries = 2});
  post_receives(1);
  ASSERT_EQ(move_queue_pair(pair.receiver, IBV_QPS_RESET), 0);
  ibv_send_wr& request = a.request(4, pattern(8));
  request.send_flags = 0;
  ASSERT_EQ(Node::post(pair.sender, request), 0);
  wait_for(a.sent, 1);
  EXPECT_EQ(a.sent[0].wr_id, 4U);
  EXPECT_EQ(a.sent[0].status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(pair.sender.state(), IBV_QPS_ERR);
  EXPECT_TRUE(b.received.empty());
}

TEST_P(Connections, MessageLongerThanItsBufferFailsBothEnds) {
  const Pair pair = connect(srq, {.ack_timeout = 14, .retries = 2});
  post_receives(1, 100);
  ASSERT_EQ(a.send(pair.sender, 0, pattern(101)), 0);
  wait_for(b.received, 1);
  wait_for(a.sent, 1);
  EXPECT_NE(b.received[0].status, IBV_WC_SUCCESS);
  EXPECT_EQ(b.received[0].wr_id, 0U);
  EXPECT_EQ(Qpn{b.received[0].qp_num}, pair.receiver.number());
  EXPECT_NE(a.sent[0].status, IBV_WC_SUCCESS);
}

TEST_P(Connections, ErrorStateFlushesSendsInFlightInOrder) {
  const Pair pair = connect(srq, {.rnr_retries = kRetryForEver});
  for (uint64_t id = 0; id < 5; ++id) ASSERT_EQ(a.send(pair.sender, id, pattern(8)), 0);
  ASSERT_EQ(move_queue_pair(pair.sender, IBV_QPS_ERR), 0);
  wait_for(a.sent, 5);
  for (uint64_t id = 0; id < 5; ++id) {
    EXPECT_EQ(a.sent[id].wr_id, id);
    EXPECT_EQ(a.sent[id].status, IBV_WC_WR_FLUSH_ERR);
  }
}

TEST_P(Connections, ErrorStateLeavesTheSharedQueueToTheOthers) {
  SKIP_WITHOUT_SRQ();
  const Pair closed = connect(srq);
  const Pair open = connect(srq);
  post_receives(1);
  ASSERT_EQ(move_queue_pair(closed.receiver, IBV_QPS_ERR), 0);
  ASSERT_EQ(a.send(open.sender, 0, pattern(8)), 0);
  wait_for(b.received, 1);
  EXPECT_EQ(b.message(0), pattern(8));
}

TEST_P(Connections, ErrorStateWithASharedQueueRaisesTheLastWqeEvent) {
  SKIP_WITHOUT_SRQ();
  SKIP_WITHOUT(Ability::kLastWqeEvent);
  const Pair pair = connect(srq);
  ASSERT_EQ(move_queue_pair(pair.receiver, IBV_QPS_ERR), 0);
  wait_until([&] { return b.has_event(IBV_EVENT_QP_LAST_WQE_REACHED, pair.receiver.number()); });
}

INSTANTIATE_TEST_SUITE_P(On, Connections, testing::ValuesIn(chosen_stacks()),
                         [](const auto& stack) { return stack.param.name; });

}  // namespace
}  // namespace ipoib::contract
