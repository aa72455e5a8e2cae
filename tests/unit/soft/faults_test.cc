// Each fault does to an adapter what its description says, and stops when it is cleared.
#include <gtest/gtest.h>

#include "datapath/wire/cm_messages.h"
#include "tests/support/memory_fabric.h"
#include "tests/unit/soft/scratch_fabric.h"
#include "tests/unit/soft/station.h"

namespace ipoib::testing {
namespace {

using enum soft::Fault;
using soft::kCertain;

constexpr uint32_t kFiveMs = 5000;

class Faults : public ::testing::Test {
 protected:
  void set(soft::Fault fault, uint32_t level = kCertain) {
    fabric_.subnet().faults.set(fault, level);
    for (Station* station : {&alice_, &bob_}) {
      station->adapter->advance(now_);
      station->management->advance(now_);
    }
  }
  uint64_t strikes(soft::Fault fault) { return fabric_.subnet().faults.strikes[raw(fault)]; }

  Numbers carry(uint32_t number) {
    EXPECT_TRUE(alice_.send(bob_, number));
    alice_.turn(now_);
    return bob_.turn(now_);
  }

  static size_t take_mads(const Station& station) {
    size_t count = 0;
    while (station.management->receive_mad()) ++count;
    return count;
  }

  // Sends one SA request and one CM message, and counts the replies and the messages that came.
  using MadCounts = std::pair<size_t, size_t>;
  MadCounts exchange_mads() {
    EXPECT_TRUE(bob_.management->claim_connection_management());
    alice_.management->send_mad({.mad = join_broadcast().encode(), .peer = soft::kSmLid});
    alice_.management->send_mad(
        {.mad = CmMessage{.kind = CmKind::kRequest}.encode(), .peer = bob_.lid()});
    return collect_mads();
  }
  MadCounts collect_mads() {
    alice_.turn(now_);
    bob_.turn(now_);
    return {take_mads(alice_), take_mads(bob_)};
  }

  SaMessage join_broadcast() const {
    return broadcast_join(port_, mgid_for(kIpv4Broadcast, kDefaultPkey), kDefaultPkey);
  }
  SaMessage ask(const SaMessage& request) const {
    alice_.management->send_mad({.mad = request.encode(), .peer = soft::kSmLid});
    return SaMessage::parse(alice_.management->receive_mad().value().bytes()).value();
  }

  MemoryFabric fabric_;
  Station alice_{fabric_.attach(Guid{1})};
  Station bob_{fabric_.attach(Guid{2})};
  Gid port_ = Gid::of_port(Guid{1});
  Gid group_ = mgid_for(kAllHosts, kDefaultPkey);
  TimePoint now_{10s};
};

TEST_F(Faults, LossTakesItsShareOfFramesUnknownToTheSender) {
  set(kLoss, kCertain / 4);
  size_t arrived = 0;
  for (uint32_t number = 0; number < 2000; ++number) arrived += carry(number).size();
  EXPECT_NEAR(static_cast<double>(arrived), 1500, 100);
  EXPECT_EQ(strikes(kLoss), 2000 - arrived);
  EXPECT_EQ(alice_.sends_completed, 2000U);
  fabric_.subnet().faults.clear();
  for (uint32_t number = 0; number < 100; ++number) ASSERT_EQ(carry(number), Numbers{number});
}

TEST_F(Faults, DelayHoldsEveryFrameAndKeepsTheirOrderWhenItEnds) {
  set(kDelay, kFiveMs);
  EXPECT_EQ(carry(1), Numbers{});
  EXPECT_EQ(bob_.adapter->prepare_to_sleep(), now_ + 5ms);
  set(kDelay, 0);
  EXPECT_EQ(carry(2), Numbers{});
  EXPECT_EQ(bob_.turn(now_ + 5ms - 1ns), Numbers{});
  EXPECT_EQ(bob_.turn(now_ += 5ms), (Numbers{1, 2}));
  EXPECT_EQ(carry(3), Numbers{3});
}

TEST_F(Faults, ReorderLetsLaterFramesPass) {
  set(kReorder);
  EXPECT_EQ(carry(1), Numbers{});
  set(kReorder, 0);
  EXPECT_EQ(carry(2), Numbers{2});
  EXPECT_EQ(bob_.turn(now_ + 1ms), Numbers{1});
}

TEST_F(Faults, PostFailureRefusesASendAndLeavesNoTrace) {
  set(kPostFailure);
  EXPECT_FALSE(alice_.send(bob_, 1));
  set(kPostFailure, 0);
  EXPECT_EQ(carry(2), Numbers{2});
  EXPECT_EQ(alice_.sends_completed, 1U);
}

TEST_F(Faults, ReceivePostFailureRefusesABuffer) {
  const auto ring = alice_.adapter->create_srq(1);
  ibv_sge entry{};
  ibv_recv_wr request{.wr_id = 1, .next = nullptr, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  set(kReceivePostFailure);
  EXPECT_EQ(ring->post_receive(&request, &refused), ENOMEM);
  EXPECT_EQ(refused, &request);
  set(kReceivePostFailure, 0);
  EXPECT_EQ(ring->post_receive(&request, &refused), 0);
}

TEST_F(Faults, SendErrorTakesDatagramsToSqeAndAConnectionToErr) {
  alice_.connect(bob_);
  set(kSendError);
  alice_.send(bob_, 1);
  alice_.send_connected(2, 8);
  const std::vector<ibv_wc> completions = Station::poll(*alice_.send_cq);
  ASSERT_EQ(completions.size(), 2U);
  for (const ibv_wc& completion : completions) EXPECT_NE(completion.status, IBV_WC_SUCCESS);
  EXPECT_EQ(alice_.datagrams->state(), IBV_QPS_SQE);
  EXPECT_EQ(alice_.connection->state(), IBV_QPS_ERR);
  EXPECT_EQ(bob_.turn(now_), Numbers{});
}

TEST_F(Faults, RnrLosesADatagramAndRefusesAConnectionsMessage) {
  alice_.connect(bob_);
  set(kNotReady);
  alice_.send_connected(1, 8);
  EXPECT_EQ(carry(2), Numbers{});
  EXPECT_EQ(strikes(kNotReady), 2U);
  // A station's connections have no RNR retries.
  set(kNotReady, 0);
  EXPECT_EQ(Station::poll(*alice_.send_cq).at(0).status, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_EQ(carry(3), Numbers{3});
}

TEST_F(Faults, LateCompletionComesWithinItsTimeAndRaisesItsEvent) {
  set(kLateCompletion, kFiveMs);
  alice_.send_cq->arm();
  alice_.send(bob_, 1);
  EXPECT_EQ(alice_.adapter->take_completion_events(), 0U);
  const TimePoint due_at = alice_.adapter->prepare_to_sleep();
  EXPECT_GT(due_at, now_);
  ASSERT_LE(due_at, now_ + 5ms);
  alice_.turn(due_at);
  EXPECT_EQ(alice_.adapter->take_completion_events(), 1U);
  EXPECT_EQ(alice_.sends_completed, 1U);
}

TEST_F(Faults, LostCompletionsFillTheRingThoughTheFramesArrive) {
  set(kLostCompletion);
  for (uint32_t number = 0; number < Station::kDepth; ++number) {
    ASSERT_EQ(carry(number), Numbers{number});
  }
  alice_.turn(now_ + 1h);
  EXPECT_EQ(alice_.sends_completed, 0U);
  EXPECT_FALSE(alice_.send(bob_, 0));
}

TEST_F(Faults, SpuriousEventComesFromAnEmptyQueue) {
  for (const uint32_t level : {kCertain, 0U}) {
    set(kSpuriousEvent, level);
    alice_.send_cq->arm();
    EXPECT_EQ(alice_.adapter->take_completion_events(), level / kCertain);
  }
}

TEST_F(Faults, EagerArmingRaisesAnEventOnlyForQueuedEntries) {
  set(kEagerArming, 1);
  alice_.receive_cq->arm();
  EXPECT_EQ(alice_.adapter->take_completion_events(), 0U);
  alice_.send(bob_, 1);
  for (const uint32_t level : {1U, 0U}) {
    set(kEagerArming, level);
    alice_.send_cq->arm();
    EXPECT_EQ(alice_.adapter->take_completion_events(), level);
  }
}

TEST_F(Faults, AttachFailureRefusesAGroup) {
  set(kAttachFailure);
  EXPECT_EQ(alice_.datagrams->attach(group_, soft::mlid_of(group_)), ENOMEM);
  set(kAttachFailure, 0);
  EXPECT_EQ(alice_.datagrams->attach(group_, soft::mlid_of(group_)), 0);
}

TEST_F(Faults, MadLossTakesSaAndCmMessagesButNoData) {
  set(kMadLoss);
  EXPECT_EQ(exchange_mads(), MadCounts(0, 0));
  EXPECT_EQ(carry(1), Numbers{1});
  set(kMadLoss, 0);
  EXPECT_EQ(exchange_mads(), MadCounts(1, 1));
}

TEST_F(Faults, MadDelayHoldsSaAndCmMessagesButNoData) {
  set(kMadDelay, kFiveMs);
  EXPECT_EQ(exchange_mads(), MadCounts(0, 0));
  EXPECT_EQ(carry(1), Numbers{1});
  now_ += 5ms;
  EXPECT_EQ(collect_mads(), MadCounts(1, 1));
}

TEST_F(Faults, MadDuplicateDoublesSaAndCmMessagesButNoData) {
  set(kMadDuplicate);
  EXPECT_EQ(exchange_mads(), MadCounts(2, 2));
  EXPECT_EQ(carry(1), Numbers{1});
}

TEST_F(Faults, BroadcastGroupThatIsMissingOrTooFastCannotBeJoined) {
  for (const auto& [fault, status] : {std::pair(kNoBroadcastGroup, SaStatus::kTooFewComponents),
                                      std::pair(kGroupTooFast, SaStatus::kInvalidRequest)}) {
    set(fault, 1);
    EXPECT_EQ(ask(join_broadcast()).status, status);
    EXPECT_EQ(strikes(fault), 1U);
    set(fault, 0);
    EXPECT_EQ(ask(join_broadcast()).status, SaStatus::kSuccess);
  }
}

TEST_F(Faults, NoMlidsRefusesOnlyANewGroup) {
  set(kNoMlids, 1);
  const SaMessage broadcast = ask(join_broadcast());
  ASSERT_EQ(broadcast.status, SaStatus::kSuccess);
  const SaMessage join =
      group_join(std::get<MemberRecord>(broadcast.record), port_, group_, join_state::kFull);
  EXPECT_EQ(ask(join).status, SaStatus::kNoResources);
  set(kNoMlids, 0);
  EXPECT_EQ(ask(join).status, SaStatus::kSuccess);
  set(kNoMlids, 1);
  EXPECT_EQ(ask(join).status, SaStatus::kSuccess);
}

TEST_F(Faults, PortOutsideItsPartitionHearsNothingAndItsNextOwnerIsAdmitted) {
  soft::Subnet& subnet = fabric_.subnet();
  const soft::PortIndex port = bob_.medium.seat().port;
  ASSERT_TRUE(subnet.exclude({kDefaultPkey, port}));
  EXPECT_EQ(carry(1), Numbers{});
  EXPECT_EQ(bob_.adapter->next_event().value().type, IBV_EVENT_PKEY_CHANGE);
  EXPECT_FALSE(bob_.adapter->find_pkey(kDefaultPkey));
  EXPECT_TRUE(alice_.adapter->find_pkey(kDefaultPkey));

  subnet.reassign_port(port, Guid{3});
  EXPECT_TRUE(subnet.admits(port, kDefaultPkey));
}

TEST(FabricVisit, WakesEverySleeperAndTakesNoSeatOrPort) {
  const ScratchFabric fabric;
  const std::array media = {fabric.attach(Guid{1}), fabric.attach(Guid{2})};
  for (const auto& medium : media) ASSERT_TRUE(medium->prepare_to_wait(true));

  const soft::FabricVisit visit(fabric.name());
  visit.wake_all();
  for (const auto& medium : media) {
    EXPECT_TRUE(ScratchFabric::is_readable(medium->descriptor()));
    medium->clear_descriptor();
    EXPECT_FALSE(ScratchFabric::is_readable(medium->descriptor()));
    EXPECT_TRUE(medium->prepare_to_wait(true));
  }
  EXPECT_EQ(visit.seats().size(), 2U);
  const soft::Seat next = fabric.attach(Guid{3})->seat();
  EXPECT_EQ(raw(next.index), 2);
  EXPECT_EQ(raw(next.port), 2);
}

}  // namespace
}  // namespace ipoib::testing
