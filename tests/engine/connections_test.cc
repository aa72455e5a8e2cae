// Connected mode, and the MTU of each peer.
#include "tests/engine/scene.h"
#include "tests/engine/stranger.h"

namespace ipoib::sim {
namespace {

using State = Connection::State;

// After introduce(b, a), a has answered b, and so has its path but no connection.
class Connections : public Scene {
 protected:
  Node& a = add(in_mode(Mode::kConnected));
  Node& b = add(in_mode(Mode::kConnected));
};

TEST_F(Connections, CarryTheDataButNotArpOrNd) {
  introduce(a, b);
  EXPECT_TRUE(a.connections().empty());

  EXPECT_TRUE(reaches(a, b, {.to = b.host.address(), .size = kConnectedMtu}));
  EXPECT_EQ(connections(a, State::kEstablished), 1U);
  EXPECT_EQ(connections(b, State::kEstablished), 1U);
  introduce(a, b);
  EXPECT_EQ(a[Count::kTxRcPackets], 1U);
  EXPECT_EQ(b[Count::kRxRcBytes], kIpoibHeaderSize + kConnectedMtu);
}

TEST_F(Connections, CrossingRequestsAreBothAccepted) {
  introduce(a, b);
  world.set_fault(Fault::kDelay, 10'000);
  const Ids there = burst(a, {.to = b.host.address(), .size = 9000}, 1);
  const Ids back = burst(b, {.to = a.host.address(), .size = 9000}, 1);
  world.run_for(100ms);
  EXPECT_EQ(arrived(there, b) + arrived(back, a), 2U);
  EXPECT_EQ(connections(a, State::kEstablished), 2U);
  EXPECT_EQ(a[Count::kConnectionsRefused] + b[Count::kConnectionsRefused], 0U);
}

TEST_F(Connections, WhileOneFormsWhatFitsUsesDatagramsAndEachFlowKeepsItsOrder) {
  introduce(b, a);
  world.set_fault(Fault::kMadDelay, 100'000);
  const Ids before = burst(a, {.to = b.host.address()}, 3);
  const Ids large = burst(a, {.to = b.host.address(), .size = 9000}, 1);
  const Ids behind = burst(a, {.to = b.host.address()}, 3);
  const Ids other_flow = burst(a, {.to = b.host.address(true)}, 3);
  world.settle();
  EXPECT_EQ(arrived(before, b) + arrived(other_flow, b), 6U);
  EXPECT_EQ(arrived(large, b) + arrived(behind, b), 0U);

  world.run_for(1s);
  EXPECT_EQ(arrived(large, b) + arrived(behind, b), 4U);
  EXPECT_EQ(world.ledger().overtaken(), 0U);
}

TEST_F(Connections, DoNotOvertakeDatagramsThatAreStillQueued) {
  Node& slow = add(in_mode(Mode::kConnected, 2));
  introduce(slow, b);
  const Ids ids = burst(slow, {.to = b.host.address()}, 300);
  EXPECT_TRUE(all_arrive(ids, b, 0s));
  EXPECT_GT(slow[Count::kTxRcPackets], 0U);
  EXPECT_LT(slow[Count::kTxRcPackets], ids.size());
  EXPECT_EQ(world.ledger().overtaken(), 0U);
}

TEST_F(Connections, FormAtOnceOverAWireThatIsFull) {
  introduce(b, a);
  world.change_subnet().set_traits({.is_congested = true});
  world.fabric().set_lane_capacity(4096);
  burst(a, {.to = kIpv4Broadcast, .size = 2000}, 20);
  EXPECT_TRUE(reaches(a, b, {.to = b.host.address(), .size = 9000}));
}

TEST_F(Connections, FormThroughLostLateAndDuplicateMessages) {
  introduce(a, b);
  world.set_fault(Fault::kMadLoss, kCertain / 4);
  world.set_fault(Fault::kMadDuplicate, kCertain / 2);
  world.set_fault(Fault::kMadDelay, 400'000);
  EXPECT_TRUE(all_arrive(burst(a, {.to = b.host.address(), .size = 9000}, 1), b, 4s));
  world.run_for(10s);
  EXPECT_EQ(b[Count::kConnectionsAccepted], 1U);
}

TEST_F(Connections, TrafficFallsBackToDatagramsWhenRequestsGoUnanswered) {
  introduce(b, a);
  world.set_fault(Fault::kMadLoss, kCertain);
  const Message fragmentable{.to = b.host.address(), .size = 9000, .dont_fragment = false};
  EXPECT_TRUE(all_arrive(burst(a, fragmentable, 1), b, 4s));
  EXPECT_EQ(connections(a, State::kFailed), 1U);
  // Later attempts hold nothing back.
  world.run_for(2s);
  EXPECT_TRUE(reaches(a, b, fragmentable));

  world.set_fault(Fault::kMadLoss, 0);
  world.run_for(1s);
  EXPECT_TRUE(reaches(a, b, {.to = b.host.address(), .size = 9000}));
}

TEST_F(Connections, H1_APeersShortOutageDoesNotLowerTheHostsMtu) {
  warm_up(a, b);
  const auto error_for_a_large_packet = [&] {
    const MessageId id = a.host.send({.to = b.host.address(), .size = 9000});
    world.run_for(1s);
    return world.ledger().refused_at(id);
  };
  ASSERT_EQ(error_for_a_large_packet(), 0U);
  HostState state = b.host.state;
  state.is_up = false;
  b.host.set_state(state);
  world.settle();
  for (Duration down{}; down < Sender::kConnectionGrace; down += 1s) {
    ASSERT_EQ(error_for_a_large_packet(), 0U);
  }
  EXPECT_GT(a[Drop::kTxConnectionLost], 20U);
  EXPECT_EQ(error_for_a_large_packet(), kUsualDatagramMtu);
}

TEST_F(Connections, OneThatClosedUnusedIsMissedToo) {
  introduce(a, b);
  const Message large{.to = b.host.address(), .size = 30000};
  ASSERT_TRUE(reaches(a, b, beside(a, {.to = b.host.address()}, large)));
  world.run_for(2s);
  world.stop(b);
  const MessageId id = a.host.send(large);
  world.run_for(20s);
  EXPECT_EQ(world.ledger().refused_at(id), 0U);
  EXPECT_EQ(a[Count::kTxTooBigErrors], 0U);
}

TEST_F(Connections, UseTheDatagramCarrierWhereAnotherInterfaceHasQp1) {
  Node& second = add({.guid = b.interface().address().id.gid.guid()});
  EXPECT_TRUE(b.interface().address().accepts_rc);
  EXPECT_FALSE(second.interface().address().accepts_rc);
  introduce(a, second);
  EXPECT_TRUE(reaches(a, second, {.to = second.host.address(), .size = 30000}));
  EXPECT_EQ(second[Count::kRxCmMessages], 2U);
}

TEST_F(Connections, ExpireWhenIdleAndOpenAgainWhenNeeded) {
  warm_up(a, b);
  for (int minute = 0; minute < 15; ++minute) {
    world.run_for(1min);
    ASSERT_TRUE(reaches(a, b));
  }
  EXPECT_EQ(a[Count::kConnectionsOpened], 1U);

  world.run_for(ConnectionTable::kOutboundIdleLife + 30s);
  EXPECT_EQ(a[Count::kConnectionsExpired], 1U);
  EXPECT_TRUE(b.connections().empty());
  EXPECT_TRUE(reaches(a, b, {.to = b.host.address(), .size = 9000}));
}

TEST_F(Connections, AtRestDoNotEachWakeTheirQueue) {
  constexpr size_t kPeers = 30;
  std::vector<Node*> peers(kPeers);
  for (Node*& peer : peers) {
    peer = &add(in_mode(Mode::kConnected));
    introduce(a, *peer);
  }
  for (Node* peer : peers) {
    ASSERT_TRUE(reaches(a, *peer));
    world.run_for(20ms);
  }
  world.run_for(1min);
  const uint64_t sleeps = a[Count::kSleeps];
  world.run_for(30s);
  EXPECT_EQ(connections(a, Connection::State::kEstablished), kPeers);
  EXPECT_LT(a[Count::kSleeps] - sleeps, kPeers);
}

TEST_F(Connections, FromAPeerThatDiedExpireToo) {
  warm_up(a, b);
  World::kill(a);
  world.run_for(ConnectionTable::kInboundIdleLife + 30s);
  EXPECT_TRUE(b.connections().empty());
}

TEST_F(Connections, RideOutAReceiverThatIsNotReady) {
  warm_up(a, b);
  world.set_fault(Fault::kNotReady, kCertain);
  const Ids ids = burst(a, {.to = b.host.address()}, 10);
  world.run_for(100ms);
  world.set_fault(Fault::kNotReady, 0);
  EXPECT_TRUE(all_arrive(ids, b, 50ms));
  EXPECT_EQ(a[Count::kConnectionsFailed], 0U);
}

TEST_F(Connections, ASlowPeerIsNotTakenForAStalledOne) {
  warm_up(a, b);
  // It takes a few messages every 20 ms, so a whole chain of them takes longer than our patience.
  world.set_fault(Fault::kNotReady, kCertain / 16);
  EXPECT_TRUE(all_arrive(burst(a, {.to = b.host.address()}, 2 * kSharePackets), b, 10s));
  EXPECT_EQ(a[Drop::kTxPeerStalled], 0U);
}

TEST_F(Connections, TheModeChangesUnderTraffic) {
  warm_up(a, b);
  Ids ids;
  for (const Mode mode : {Mode::kDatagram, Mode::kConnected, Mode::kDatagram}) {
    std::ranges::copy(burst(a, {.to = b.host.address()}, 100), std::back_inserter(ids));
    world.turn();
    a.interface().set_mode(mode);
    a.wake();
    world.settle();
    EXPECT_EQ(a.host.state.mtu, default_mtu(mode));
  }
  EXPECT_EQ(arrived(ids, b), ids.size());
}

TEST_F(Connections, AnUnsoundRequestIsRefusedAndCounted) {
  Stranger stranger(world, a);
  const std::array<void (*)(CmMessage&), 6> spoilers = {
      [](CmMessage& request) { ++request.service_id; },
      [](CmMessage& request) { request.pkey = Pkey{0x8005}; },
      [](CmMessage& request) { request.transport = 1; },
      [](CmMessage& request) { request.mtu = 7; },
      [](CmMessage& request) { request.path.local_lid = Lid{0xc001}; },
      [](CmMessage& request) { request.path.remote_gid = {}; }};
  for (const auto spoil : spoilers) {
    CmMessage request = stranger.request(1);
    spoil(request);
    stranger.send_on_qp1(request);
  }
  world.settle();
  EXPECT_EQ(a[Count::kConnectionsRefused], spoilers.size());

  stranger.send_on_qp1(stranger.request(1));
  world.settle();
  EXPECT_EQ(connections(a, State::kAccepting), 1U);
}

// A connected-mode sender with an MTU of 65520, and a peer that it can reach only by datagrams.
class MixedPeers : public Scene {
 protected:
  MixedPeers() {
    introduce(sender, peer);
    for (const IpAddress& group : {kGroupV4, kGroupV6}) peer.host.join(group);
    world.settle();
  }

  // The MTU that the sender is told of, or zero if the packet arrives.
  size_t error_for(const Message& message) {
    const MessageId id = sender.host.send(message);
    world.settle();
    const size_t mtu = world.ledger().refused_at(id);
    EXPECT_NE(world.ledger().has_arrived(id, peer.id), mtu != 0)
        << message.size << " bytes to " << to_string(message.to);
    return mtu;
  }

  Node& sender = add(in_mode(Mode::kConnected));
  Node& peer = add(datagram_only());
};

TEST_F(MixedPeers, H1_APacketAtTheLimitArrivesWhole) {
  for (const IpAddress& to :
       {peer.host.address(), peer.host.address(true), kIpv4Broadcast, kGroupV4, kGroupV6}) {
    for (const bool df : {false, true}) {
      EXPECT_EQ(error_for({.to = to, .size = kUsualDatagramMtu, .dont_fragment = df}), 0U);
    }
  }
  EXPECT_EQ(sender[Count::kTxFragmented], 0U);
}

TEST_F(MixedPeers, H1_AboveItIpv6AndIpv4WithDfDrawTheRightError) {
  for (const IpAddress& to : {peer.host.address(), peer.host.address(true), kGroupV6}) {
    for (const size_t size : {kUsualDatagramMtu + 1, kLargestDatagramMtu + 1, kConnectedMtu}) {
      EXPECT_EQ(error_for({.to = to, .size = size}), kUsualDatagramMtu);
    }
  }
  EXPECT_EQ(sender[Drop::kTxTooBig], 9U);
}

TEST_F(MixedPeers, H1_Ipv4WithoutDfIsFragmented) {
  for (const size_t size : {kUsualDatagramMtu + 1, kConnectedMtu}) {
    EXPECT_EQ(error_for({.to = peer.host.address(), .size = size, .dont_fragment = false}), 0U);
  }
}

TEST_F(MixedPeers, H1_Ipv4ToAGroupIsFragmentedWhateverDfSays) {
  for (const IpAddress& to : {kIpv4Broadcast, kGroupV4}) {
    for (const size_t size : {kUsualDatagramMtu + 1, kConnectedMtu}) {
      EXPECT_EQ(error_for({.to = to, .size = size}), 0U);
    }
  }
}

TEST_F(MixedPeers, H1_TcpIsSegmentedToThePeersMtu) {
  for (const bool v6 : {false, true}) {
    EXPECT_EQ(error_for({peer.host.address(v6), kUsualDatagramMtu + 1, IpProtocol::kTcp}), 0U);
    EXPECT_EQ(error_for({peer.host.address(v6), 65535, IpProtocol::kTcp, true, 30000}), 0U);
  }
  EXPECT_GT(peer[Count::kRxCoalesced], 50U);
}

TEST_F(Connections, H1_TheConnectionsLimitAndOneAbove) {
  introduce(a, b);
  for (const bool v6 : {false, true}) {
    // The first of these is sent before there is a connection, and must draw no error.
    EXPECT_TRUE(reaches(a, b, {.to = b.host.address(v6), .size = kConnectedMtu}));
    const MessageId above = a.host.send({.to = b.host.address(v6), .size = kConnectedMtu + 1});
    world.settle();
    EXPECT_EQ(world.ledger().refused_at(above), kConnectedMtu);
  }
}

}  // namespace
}  // namespace ipoib::sim
