// What only the soft adapter does or chooses: its switch, its events and its strictness. The
// contract tests cover what every adapter does.
#include <gtest/gtest.h>

#include <deque>
#include <set>

#include "datapath/base/error.h"
#include "datapath/hca/soft/delay_line.h"
#include "datapath/wire/cm_messages.h"
#include "tests/support/memory_fabric.h"
#include "tests/unit/soft/station.h"

namespace ipoib::testing {
namespace {

using From = soft::Exclusion::From;

constexpr Duration kLife = soft::Switch::kHeadOfQueueLife;
constexpr TimePoint kStart{10s};

std::vector<ibv_event_type> take_events(EventSource& source) {
  std::vector<ibv_event_type> types;
  while (const auto event = source.next_event()) types.push_back(event->type);
  return types;
}

class SoftFabric : public ::testing::Test {
 protected:
  SoftFabric() {
    for (Station* station : {&alice_, &bob_, &carol_}) station->turn(kStart);
  }

  uint64_t discards(soft::Discard cause) { return fabric_.discards().counts[raw(cause)]; }

  MemoryFabric fabric_;
  Station alice_{fabric_.attach(Guid{1})};
  Station bob_{fabric_.attach(Guid{2})};
  Station carol_{fabric_.attach(Guid{3})};
  Gid group_ = mgid_for(kAllHosts, kDefaultPkey);
};

using Switch = SoftFabric;

TEST_F(Switch, MulticastNeedsAMembershipAtBothEnds) {
  bob_.join(group_);
  alice_.attach(group_);
  carol_.attach(group_);
  alice_.send(group_, 1);
  alice_.join(group_, join_state::kSendOnlyFull);
  alice_.send(group_, 2);
  carol_.join(group_, join_state::kNonMember);
  alice_.send(group_, 3);
  fabric_.subnet().leave(bob_.medium.seat().port, group_, join_state::kFull);
  alice_.send(group_, 4);

  EXPECT_EQ(alice_.turn(), Numbers{});
  EXPECT_EQ(bob_.turn(), (Numbers{2, 3}));
  EXPECT_EQ(carol_.turn(), (Numbers{3, 4}));
  EXPECT_EQ(alice_.sends_completed, 4U);
}

TEST_F(Switch, AMembershipIsThePortsButAQueuePairIsItsSeats) {
  alice_.join(group_, join_state::kSendOnlyFull);
  bob_.join(group_);
  alice_.send(group_, 1);
  Station mate(fabric_.attach(Guid{2}));
  mate.attach(group_);
  alice_.send(group_, 2);
  alice_.send(mate, 3);
  EXPECT_EQ(bob_.turn(), (Numbers{1, 2}));
  EXPECT_EQ(mate.turn(), (Numbers{2, 3}));
}

TEST_F(Switch, PastAFullLaneItKeepsInOrderWhatTheRingWouldTake) {
  fabric_.set_lane_capacity(0);
  alice_.connect(bob_);
  for (uint32_t number = 0; number < Station::kDepth + 10; ++number) {
    ASSERT_TRUE(alice_.send(bob_, number));
    alice_.turn(kStart);
  }
  EXPECT_EQ(alice_.sends_completed, Station::kDepth + 10);
  EXPECT_EQ(discards(soft::Discard::kNoBuffer), 10U);
  alice_.send_connected(Station::kDepth, 8);

  Numbers arrived;
  for (uint32_t round = 0; round < Station::kDepth; ++round) {
    ASSERT_NE(alice_.adapter->prepare_to_sleep(), kAtOnce);
    std::ranges::copy(bob_.turn(), std::back_inserter(arrived));
    ASSERT_TRUE(fabric_.is_readable(alice_.adapter->descriptor()));
    alice_.turn(kStart);
  }
  std::ranges::copy(bob_.turn(), std::back_inserter(arrived));
  EXPECT_EQ(arrived, counting_to(Station::kDepth + 1));
}

TEST_F(Switch, OnlySoManyReceiversMayBePastAFullLaneAndWhatTheyLeaveIsCounted) {
  constexpr size_t kMost = soft::Switch::kMaxOverflows;
  fabric_.set_lane_capacity(0);
  std::deque<Station> stopped;
  for (uint64_t guid = 10; stopped.size() <= kMost; ++guid) {
    const Station& peer = stopped.emplace_back(fabric_.attach(Guid{guid}));
    for (const uint32_t number : {1, 2}) alice_.send(peer, number);
  }
  EXPECT_EQ(discards(soft::Discard::kCongestion), 1U);

  stopped.pop_front();
  Station heir(fabric_.attach(Guid{10}));
  const uint64_t before = discards(soft::Discard::kNoRoute);
  alice_.turn(kStart);
  EXPECT_EQ(discards(soft::Discard::kNoRoute), before + 1);
  EXPECT_EQ(heir.turn(), Numbers{});
}

TEST_F(Switch, ALimitedMemberReachesAFullOneAndNoOtherLimitedOne) {
  for (Station* station : {&alice_, &bob_}) {
    fabric_.subnet().exclude({kDefaultPkey, station->medium.seat().port, From::kFullMembership});
    station->turn(kStart);
  }
  alice_.send(carol_, 1);
  carol_.send(bob_, 2);
  alice_.send(bob_, 3);
  ASSERT_TRUE(bob_.management->claim_connection_management());
  ASSERT_EQ(alice_.management->find_pkey(kDefaultPkey).value().pkey, Pkey{0x7fff});
  alice_.management->send_mad(
      {.mad = CmMessage{.kind = CmKind::kRequest}.encode(), .peer = bob_.lid()});
  alice_.turn(kStart);
  EXPECT_EQ(carol_.turn(), Numbers{1});
  EXPECT_EQ(bob_.turn(), Numbers{2});
  EXPECT_FALSE(bob_.management->receive_mad());
  EXPECT_EQ(discards(soft::Discard::kWrongKey), 2U);
}

TEST_F(Switch, APathWithAHopLimitCarriesNothingWithoutAGrh) {
  fabric_.subnet().set_traits({.hop_limit = 1});
  alice_.send(bob_, 1);
  EXPECT_EQ(bob_.turn(), Numbers{});
  EXPECT_EQ(discards(soft::Discard::kNoGrh), 1U);
}

TEST_F(Switch, APortThatRequiresAGrhNeitherSendsNorReceivesWithoutOne) {
  alice_.send(bob_, 1);
  fabric_.subnet().exclude({.port = bob_.medium.seat().port, .from = From::kLocalHeaders});
  alice_.send(bob_, 2);
  alice_.send(carol_, 3);
  EXPECT_EQ(bob_.turn(), Numbers{1});
  EXPECT_EQ(carol_.turn(), Numbers{3});
  EXPECT_THROW(bob_.send(alice_, 4), Error);
  bob_.management->send_mad({.mad = SaMessage{}.encode(), .peer = soft::kSmLid});
  EXPECT_EQ(discards(soft::Discard::kNoGrh), 2U);
}

class CongestedSwitch : public SoftFabric {
 protected:
  CongestedSwitch() { fabric_.subnet().set_traits({.is_congested = true}); }
};

TEST_F(CongestedSwitch, AFullLaneDelaysDatagramsAndLosesNone) {
  fabric_.set_lane_capacity(0);
  for (uint32_t number = 0; number < 5; ++number) alice_.send(bob_, number);
  for (uint32_t number = 0; number < 5; ++number) {
    const TimePoint now = kStart + (number + 1) * (kLife - 1ns);
    alice_.turn(now);
    EXPECT_EQ(alice_.sends_completed, number + 1);
    EXPECT_EQ(bob_.turn(), Numbers{number});
    alice_.turn(now);
  }
}

TEST_F(CongestedSwitch, ItHoldsOnlyItsBufferOfDatagramsForOneReceiver) {
  constexpr size_t kSize = 4096;
  constexpr size_t kFitting = soft::Switch::kDatagramBuffer / kSize;
  uint32_t sent = 0;
  for (; sent == alice_.sends_completed && sent < 2 * kFitting; ++sent) {
    alice_.send(bob_, sent, kSize);
    alice_.turn(kStart);
  }
  EXPECT_NEAR(sent, kFitting, 2);
  bob_.turn();
  alice_.turn(kStart);
  EXPECT_EQ(alice_.sends_completed, sent);
}

TEST_F(CongestedSwitch, DatagramsWaitForAReceiverThatRunsButIsBehind) {
  constexpr uint32_t kCount = 3 * Station::kDepth / 2;
  alice_.join(group_, join_state::kSendOnlyFull);
  bob_.join(group_);
  for (const bool is_multicast : {false, true}) {
    for (uint32_t first = 0; first < kCount; first += 24) {
      for (uint32_t index = 0; is_multicast && index < 24; ++index)
        ASSERT_TRUE(alice_.send(group_, first + index));
      ASSERT_TRUE(is_multicast || alice_.send_chain(IBV_QPT_UD, bob_, first, 24, 8));
      alice_.turn(kStart);
      bob_.adapter->advance(kStart);
    }
    EXPECT_NE(bob_.adapter->prepare_to_sleep(), kAtOnce);

    Numbers arrived = bob_.turn();
    EXPECT_EQ(arrived.size(), Station::kDepth);
    EXPECT_EQ(bob_.adapter->prepare_to_sleep(), kAtOnce);
    std::ranges::copy(bob_.turn(), std::back_inserter(arrived));
    EXPECT_EQ(arrived, counting_to(kCount));
  }
  EXPECT_EQ(discards(soft::Discard::kNoBuffer), 0U);
}

TEST_F(CongestedSwitch, TheyDoNotWaitForAReceiverThatPostsNoBuffers) {
  for (uint32_t number = 0; number <= Station::kDepth; ++number) {
    ASSERT_TRUE(alice_.send(bob_, number));
    alice_.turn(kStart);
    bob_.adapter->advance(kStart);
    Station::poll(*bob_.receive_cq);
  }
  EXPECT_EQ(discards(soft::Discard::kNoBuffer), 1U);
}

TEST_F(CongestedSwitch, ASenderWhoseDelayLineIsFullSleepsUntilThereIsRoom) {
  fabric_.subnet().faults.set(soft::Fault::kDelay, 1'000'000);
  for (size_t sent = 0; sent <= soft::DelayLine<int>::kCapacity; sent += 32) {
    ASSERT_TRUE(carol_.send_chain(IBV_QPT_UD, alice_, 0, 32, 8));
    carol_.turn(kStart);
  }
  alice_.turn(kStart);
  fabric_.subnet().faults.clear();
  fabric_.set_lane_capacity(0);
  for (const uint32_t number : {1, 2}) alice_.send(bob_, number);
  EXPECT_EQ(alice_.adapter->prepare_to_sleep(), kStart + kLife);
  EXPECT_FALSE(fabric_.is_readable(alice_.adapter->descriptor()));
  EXPECT_EQ(bob_.turn(), Numbers{1});
  EXPECT_TRUE(fabric_.is_readable(alice_.adapter->descriptor()));
  alice_.turn(kStart);
  EXPECT_EQ(bob_.turn(), Numbers{2});
}

TEST_F(CongestedSwitch, AStoppedReceiverHoldsUpOthersOnlyOnce) {
  fabric_.set_lane_capacity(0);
  for (const uint32_t number : {1, 2, 3}) alice_.send(bob_, number);
  alice_.send(carol_, 4);
  EXPECT_EQ(alice_.adapter->prepare_to_sleep(), kStart + kLife);
  alice_.turn(kStart + kLife - 1ns);
  EXPECT_EQ(carol_.turn(), Numbers{});
  alice_.turn(kStart + kLife);
  EXPECT_EQ(carol_.turn(), Numbers{4});
  EXPECT_EQ(alice_.sends_completed, 4U);

  alice_.send(bob_, 5);
  alice_.send(carol_, 6);
  EXPECT_EQ(carol_.turn(), Numbers{6});

  EXPECT_EQ(bob_.turn(), Numbers{1});
  for (const uint32_t number : {7, 8}) alice_.send(bob_, number);
  EXPECT_EQ(bob_.turn(), Numbers{7});
  alice_.turn(kStart + kLife);
  EXPECT_EQ(bob_.turn(), Numbers{8});
}

TEST_F(CongestedSwitch, AMulticastThatWaitsForOneMemberReachesTheOthersOnce) {
  fabric_.set_lane_capacity(0);
  alice_.join(group_, join_state::kSendOnlyFull);
  bob_.join(group_);
  carol_.join(group_);
  alice_.send(carol_, 1);
  alice_.send(group_, 2);
  alice_.turn(kStart + kLife / 2);
  EXPECT_EQ(bob_.turn(), Numbers{});
  alice_.turn(kStart + kLife);
  EXPECT_EQ(bob_.turn(), Numbers{2});
  alice_.turn(kStart + 2 * kLife);
  EXPECT_EQ(bob_.turn(), Numbers{});
  EXPECT_EQ(carol_.turn(), Numbers{1});
}

TEST_F(CongestedSwitch, AReceiverThatResumedIsWaitedForAgain) {
  fabric_.set_lane_capacity(0);
  alice_.connect(bob_);
  for (const uint32_t number : {1, 2}) alice_.send(bob_, number);
  alice_.turn(kStart + kLife);
  ASSERT_EQ(bob_.turn(), Numbers{1});

  alice_.send_connected(3, 8);
  alice_.send(bob_, 4);
  ASSERT_EQ(bob_.turn(), Numbers{3});
  alice_.turn(kStart + kLife);
  EXPECT_EQ(bob_.turn(), Numbers{4});
}

TEST_F(CongestedSwitch, AWaitingDatagramGetsRoomBeforeABusyConnection) {
  fabric_.set_lane_capacity(0);
  alice_.connect(bob_);
  for (const uint32_t number : {1, 2, 3}) alice_.send_connected(number, 8);
  alice_.send(bob_, 4);
  for (const Numbers& frame : {Numbers{1}, Numbers{4}, Numbers{2, 3}}) {
    EXPECT_EQ(bob_.turn(), frame);
    alice_.turn(kStart);
  }
}

TEST_F(Switch, AConnectionLeavesRoomInTheLaneForOtherTraffic) {
  alice_.connect(bob_);
  for (uint32_t number = 0; number < Station::kDepth; ++number) {
    ASSERT_TRUE(alice_.send_connected(number, kConnectedMtu));
  }
  alice_.send(bob_, 1000, 4096);
  alice_.turn(kStart);
  EXPECT_EQ(alice_.sends_completed, 1U) << "the datagram has left, though Bob has taken nothing";

  Numbers arrived;
  for (uint32_t round = 0; round < Station::kDepth; ++round) {
    std::ranges::copy(bob_.turn(), std::back_inserter(arrived));
    alice_.turn(kStart);
  }
  EXPECT_EQ(std::erase(arrived, 1000), 1U);
  EXPECT_EQ(arrived, counting_to(Station::kDepth));
}

using SoftPort = SoftFabric;

TEST_F(SoftPort, APulledCableCarriesNothingEitherWay) {
  auto& cable_pulled = fabric_.subnet()[bob_.medium.seat().port].cable_pulled;
  cable_pulled = 1;
  EXPECT_EQ(bob_.adapter->prepare_to_sleep(), kAtOnce);
  alice_.send(bob_, 1);
  bob_.send(alice_, 2);
  EXPECT_EQ(bob_.turn(), Numbers{});
  EXPECT_EQ(alice_.turn(), Numbers{});
  EXPECT_FALSE(bob_.management->query_port().active);

  cable_pulled = 0;
  alice_.send(bob_, 3);
  EXPECT_EQ(bob_.turn(), Numbers{3});
  EXPECT_EQ(take_events(*bob_.adapter), (std::vector{IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE}));
}

TEST_F(SoftPort, TheEndOfAnOutageIsReportedThoughOnlyAQuerySawIt) {
  auto& cable_pulled = fabric_.subnet()[bob_.medium.seat().port].cable_pulled;
  cable_pulled = 1;
  EXPECT_FALSE(bob_.management->query_port().active);
  cable_pulled = 0;
  EXPECT_EQ(bob_.adapter->prepare_to_sleep(), kAtOnce);
  bob_.turn();
  EXPECT_EQ(take_events(*bob_.adapter), std::vector{IBV_EVENT_PORT_ACTIVE});
}

TEST_F(SoftPort, TrafficOutlivesTheSmAndItsRestartAsksForNewJoins) {
  alice_.join(group_, join_state::kSendOnlyFull);
  bob_.join(group_);
  const MadPacket query{
      .mad = path_query(Gid::of_port(Guid{1}), Gid::of_port(Guid{2}), kDefaultPkey, 0).encode(),
      .peer = soft::kSmLid};
  fabric_.subnet().sm_off = 1;
  alice_.management->send_mad(query);
  EXPECT_FALSE(alice_.management->receive_mad());
  alice_.send(group_, 1);
  EXPECT_EQ(bob_.turn(), Numbers{1});
  EXPECT_TRUE(take_events(*bob_.adapter).empty());

  fabric_.subnet().restart_sm();
  EXPECT_EQ(bob_.adapter->prepare_to_sleep(), kAtOnce);
  alice_.management->send_mad(query);
  EXPECT_TRUE(alice_.management->receive_mad());
  alice_.send(group_, 2);
  alice_.send(bob_, 3);
  EXPECT_EQ(bob_.turn(), Numbers{3});
  EXPECT_EQ(take_events(*bob_.adapter), std::vector{IBV_EVENT_CLIENT_REREGISTER});
}

TEST_F(SoftPort, CmDatagramsGoToTheSeatThatClaimedThem) {
  Station mate(fabric_.attach(Guid{2}));
  const MadPacket request{.mad = CmMessage{.kind = CmKind::kRequest}.encode(), .peer = bob_.lid()};
  alice_.management->send_mad(request);
  alice_.turn(kStart);
  ASSERT_TRUE(mate.management->claim_connection_management());
  alice_.management->send_mad({.mad = SaMessage{}.encode(), .peer = bob_.lid()});
  alice_.management->send_mad(request);
  alice_.turn(kStart);
  bob_.turn();
  mate.turn();

  EXPECT_FALSE(bob_.management->receive_mad());
  const MadPacket received = mate.management->receive_mad().value();
  EXPECT_EQ(received.mad, request.mad);
  EXPECT_EQ(received.peer, alice_.lid());
  EXPECT_FALSE(mate.management->receive_mad());
}

TEST_F(SoftPort, TheManagementPortIsWokenForItsEventsAndDatagramsAndNotForData) {
  const auto is_woken = [&] {
    bob_.adapter->advance(kStart);
    const bool is_readable = fabric_.is_readable(bob_.management->descriptor());
    EXPECT_EQ(bob_.management->prepare_to_sleep(), is_readable ? kAtOnce : kNever);
    bob_.turn(kStart);
    return is_readable;
  };
  ASSERT_TRUE(bob_.management->claim_connection_management());
  alice_.join(group_);
  bob_.join(group_);
  alice_.send(bob_, 1);
  alice_.send(group_, 2);
  EXPECT_FALSE(is_woken());

  alice_.turn(kStart);
  alice_.management->send_mad(
      {.mad = CmMessage{.kind = CmKind::kRequest}.encode(), .peer = bob_.lid()});
  EXPECT_TRUE(fabric_.is_readable(alice_.adapter->descriptor()));
  alice_.turn(kStart);
  EXPECT_TRUE(is_woken());
  EXPECT_TRUE(bob_.management->receive_mad());

  fabric_.subnet().restart_sm();
  EXPECT_TRUE(is_woken());
  EXPECT_EQ(take_events(*bob_.management), std::vector{IBV_EVENT_CLIENT_REREGISTER});
  EXPECT_FALSE(is_woken());
}

TEST_F(SoftPort, APortThatClosesSendsItsLastCmDatagrams) {
  ASSERT_TRUE(bob_.management->claim_connection_management());
  Port port = soft::open_port(fabric_.attach(Guid{4}));
  port.management->send_mad(
      {.mad = CmMessage{.kind = CmKind::kDisconnectRequest}.encode(), .peer = bob_.lid()});
  port = {};
  bob_.turn(kStart);
  EXPECT_TRUE(bob_.management->receive_mad());
}

// Each frame starts out right for one of Bob's queue pairs, and then has a few bytes spoilt.
TEST_F(SoftPort, GarbageFramesLeaveItWorking) {
  alice_.connect(bob_);
  ASSERT_TRUE(bob_.management->claim_connection_management());
  Random random(4);
  size_t delivered = 0;
  for (int round = 0; round < 20000; ++round) {
    const auto opcode = static_cast<soft::Opcode>(1 + random.next() % 7);
    const bool is_datagram = opcode == soft::Opcode::kDatagram;
    const soft::FrameHeader header{
        .opcode = opcode,
        .pkey = kDefaultPkey,
        .source_lid = alice_.lid(),
        .destination_lid = bob_.lid(),
        .source_qpn = alice_.connection->number(),
        .destination_qpn = (is_datagram ? bob_.datagrams : bob_.connection)->number(),
        .qkey_or_psn = is_datagram ? Station::kQkey : static_cast<uint32_t>(random.next() % 64)};
    std::vector<uint8_t> frame(sizeof header + kMadSize);
    std::memcpy(frame.data(), &header, sizeof header);
    store_bytes(frame, sizeof header, CmMessage{.kind = CmKind::kRequest}.encode());
    for (int spoilt = 0; spoilt < 3; ++spoilt) {
      const auto value = random.next();
      store8(frame, random.next() % sizeof header, value);
    }
    if (round % 2 == 0)
      frame.resize(round % 8 == 0 ? 1 + random.next() % 59 : 68 + random.next() % 5000);

    store_bytes(carol_.medium.reserve(bob_.medium.seat().index, frame.size()).room, 0, frame);
    carol_.medium.commit(bob_.medium.seat().index);
    carol_.medium.flush();
    delivered += bob_.turn().size();
    alice_.turn();
    while (const auto packet = bob_.management->receive_mad()) ASSERT_LT(packet->service_level, 16);
  }
  EXPECT_GT(delivered, 100U);
  alice_.send(bob_, 1);
  EXPECT_EQ(bob_.turn(), Numbers{1});
}

TEST_F(SoftPort, GarbageInTheSubnetLosesFramesButIsNeverFollowed) {
  alice_.join(group_);
  soft::Subnet& subnet = fabric_.subnet();
  subnet[bob_.medium.seat().index].port = 0x10000 + raw(bob_.medium.seat().port);
  for (soft::Subnet::Port& port : subnet.ports) port.cm_seat = port.memberships_used = 0xfffffff0;

  alice_.management->send_mad(
      {.mad = CmMessage{.kind = CmKind::kRequest}.encode(), .peer = carol_.lid()});
  alice_.send(bob_, 1);
  alice_.send(group_, 2);
  EXPECT_EQ(bob_.turn(), Numbers{});
  EXPECT_EQ(alice_.turn(), Numbers{2});
  EXPECT_FALSE(subnet.find_group(mgid_for(kAllNodes, kDefaultPkey)));
}

using SoftCompletions = SoftFabric;

TEST_F(SoftCompletions, AnOverrunRaisesOneEventAndEndsTheQueue) {
  Station small(fabric_.attach(Guid{4}), {}, 2);
  for (const uint32_t number : {1, 2}) small.send(bob_, number);
  EXPECT_TRUE(take_events(*small.adapter).empty());
  for (const uint32_t number : {3, 4}) small.send(bob_, number);
  EXPECT_EQ(take_events(*small.adapter), std::vector{IBV_EVENT_CQ_ERR});
  std::array<ibv_wc, 4> completions{};
  EXPECT_LT(small.send_cq->poll(completions), 0);
  EXPECT_LT(small.send_cq->poll(completions), 0);
}

TEST_F(SoftCompletions, AFailureHasGarbageInTheFieldsThatVerbsLeavesUndefined) {
  ASSERT_EQ(move_queue_pair(*alice_.datagrams, IBV_QPS_ERR), 0);
  for (uint32_t number = 0; number < 32; ++number) alice_.send(bob_, number);
  Numbers ids;
  std::set<uint32_t> lengths;
  std::set<bool> look_like_receives;
  for (const ibv_wc& completion : Station::poll(*alice_.send_cq)) {
    EXPECT_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(Qpn{completion.qp_num}, alice_.datagrams->number());
    ids.push_back(static_cast<uint32_t>(completion.wr_id));
    lengths.insert(completion.byte_len);
    look_like_receives.insert((completion.opcode & IBV_WC_RECV) != 0);
  }
  EXPECT_EQ(ids, counting_to(32));
  EXPECT_EQ(lengths.size(), 32U);
  EXPECT_EQ(look_like_receives.size(), 2U);
}

TEST_F(SoftCompletions, TheProfileDecidesWhichSharedBufferIsFilledNext) {
  constexpr uint64_t kLast = Station::kDepth - 1;
  for (const auto& [order, buffers] :
       {std::pair{soft::ReceiveOrder::kOldestFirst, std::array<uint64_t, 2>{0, 1}},
        std::pair{soft::ReceiveOrder::kNewestFirst, std::array{kLast, kLast - 1}}}) {
    const Station station(fabric_.attach(Guid{4}), {.shared_receives = order});
    bob_.send(station, 1);
    bob_.send(station, 2);
    bob_.turn();
    station.adapter->advance({});
    std::array<ibv_wc, 2> completions{};
    ASSERT_EQ(station.receive_cq->poll(completions), 2);
    EXPECT_EQ((std::array{completions[0].wr_id, completions[1].wr_id}), buffers);
  }
}

TEST_F(SoftCompletions, TheProfileDecidesWhetherQueuedEntriesRaiseAnEvent) {
  for (const bool is_eager : {false, true}) {
    Station station(fabric_.attach(Guid{4}), {.event_for_queued_entries = is_eager});
    station.send(bob_, 1);
    station.send_cq->arm();
    EXPECT_EQ(station.adapter->prepare_to_sleep(), is_eager ? kAtOnce : kNever);
    EXPECT_EQ(station.adapter->take_completion_events(), is_eager ? 1U : 0U);
    station.send(bob_, 2);
    EXPECT_EQ(station.adapter->take_completion_events(), is_eager ? 0U : 1U);

    station.turn();
    station.send_cq->arm();
    EXPECT_EQ(station.adapter->take_completion_events(), 0U) << "the queue is empty";
  }
}

}  // namespace
}  // namespace ipoib::testing
