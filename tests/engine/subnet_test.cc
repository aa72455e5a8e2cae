// Living with the subnet manager, and without it.
#include "datapath/base/log.h"
#include "datapath/hca/forwarding.h"
#include "tests/engine/scene.h"
#include "tests/engine/stranger.h"

namespace ipoib::sim {
namespace {

class Subnet : public Scene {
 protected:
  bool is_member(const Node& node, const IpAddress& group) {
    const Gid mgid = mgid_for(group, node.interface().control().pkey());
    return world.fabric().subnet().join_state(world.port_of(node), mgid) != 0;
  }

  // Why a link that starts now has no carrier.
  std::string reason_at_start(const NodeConfig& config = {}) {
    Node& node = world.add(config);
    world.run_for(5s);
    EXPECT_FALSE(node.host.has_carrier);
    return node.interface().control().why_no_carrier();
  }

  void expect_carrier_after_healing() {
    world.change_subnet().faults.clear();
    EXPECT_TRUE(world.run_until([&] { return world.nodes().back().host.has_carrier; }, 20s));
  }
};

TEST_F(Subnet, GroupsFollowTheHosts) {
  Node& a = add();
  Node& b = add();
  for (const IpAddress& group : {kGroupV4, kGroupV6}) {
    EXPECT_FALSE(reaches(a, b, {.to = group}));
    b.host.join(group);
    world.settle();
    EXPECT_TRUE(reaches(a, b, {.to = group}));
    EXPECT_EQ(EthernetHeader::parse(b.host.last_frame)->destination, multicast_mac(group));

    b.host.leave(group);
    world.settle();
    EXPECT_FALSE(is_member(b, group));
  }
}

TEST_F(Subnet, ASendOnlyMembershipHearsNothingAndExpires) {
  Node& a = add();
  Node& b = add();
  a.host.send({.to = kGroupV4});
  b.host.send({.to = kGroupV4});
  world.settle();
  const uint64_t received = a[Count::kRxPackets];
  b.host.send({.to = kGroupV4});
  world.settle();
  EXPECT_TRUE(is_member(a, kGroupV4));
  EXPECT_EQ(a[Count::kRxPackets], received);

  world.run_for(GroupTable::kSendOnlyLife + 1s);
  EXPECT_FALSE(is_member(a, kGroupV4));
}

TEST_F(Subnet, H3_InterfacesOnOnePortTalkAndNeitherCutsTheOtherOff) {
  Node& a = add({.guid = Guid{7}});
  Node& mate = add({.link = {.mode = Mode::kConnected}, .guid = Guid{7}});
  Node& far = add();
  for (Node* node : {&a, &mate}) node->host.join(kGroupV4);
  warm_up(mate, a);
  EXPECT_TRUE(reaches(mate, a, {.to = a.host.address(), .size = 30000}));
  EXPECT_TRUE(reaches(mate, a, {.to = kGroupV4}));
  EXPECT_GT(mate[Count::kRxOwnEchoes], 0U);

  world.stop(mate);
  EXPECT_TRUE(reaches(far, a, {.to = kGroupV4}));
  EXPECT_TRUE(reaches(far, a, {.to = kIpv4Broadcast}));
}

TEST_F(Subnet, H3_ALeaveIsNotRepeatedOnceAnotherInterfaceHasJoined) {
  Node& leaver = add({.guid = Guid{7}});
  Node& joiner = add({.guid = Guid{7}});
  Node& far = add();
  leaver.host.join(kGroupV4);
  world.settle();
  world.set_fault(Fault::kMadLoss, kCertain);
  leaver.host.leave(kGroupV4);
  world.settle();

  world.set_fault(Fault::kMadLoss, 0);
  joiner.host.join(kGroupV4);
  world.run_for(5s);
  EXPECT_TRUE(reaches(far, joiner, {.to = kGroupV4}));
}

TEST_F(Subnet, PartitionsAreApart) {
  Node& a = add({.link = {.pkey = Pkey{0x8001}}});
  Node& b = add({.link = {.pkey = Pkey{0x8001}}});
  Node& outsider = add();
  EXPECT_TRUE(world.resolve(a, b.host.address()));
  EXPECT_FALSE(world.resolve(a, outsider.host.address()));
}

TEST_F(Subnet, S3_APartitionWithJoinsInFlightTimesOutAndHeals) {
  Node& a = add();
  Node& b = add();
  introduce(a, b);
  world.set_fault(Fault::kMadLoss, kCertain);
  b.host.join(kGroupV4);
  for (uint8_t group = 0; group < 200; ++group) {
    burst(a, {.to = IpAddress::v4({239, 9, 9, group})}, 30);
  }
  world.run_for(30s);
  EXPECT_GT(a[Count::kSaTimeouts], 0U);
  EXPECT_EQ(a[Drop::kTxNoGroup] + a[Drop::kTxNoBuffer], 6000U);
  expect_all_at_rest();

  world.fabric().subnet().faults.clear();
  world.run_for(20s);
  EXPECT_TRUE(reaches(a, b, {.to = kGroupV4}));
}

TEST_F(Subnet, S4_RestartingTheSmEveryFourSecondsUnderTrafficAndFlapsHarmsNobody) {
  Node& a = add(in_mode(Mode::kConnected));
  Node& b = add();
  Node& flapping = add(in_mode(Mode::kConnected));
  warm_up(a, b);
  Ids ids;
  for (int tick = 0; tick < 1200; ++tick) {
    if (tick % 16 == 0) world.change_subnet().sm_off = 1;
    if (tick % 16 == 2) world.change_subnet().restart_sm();
    HostState state = flapping.host.state;
    state.is_up = tick % 3 != 0;
    flapping.host.set_state(state);
    flapping.host.ask_for(a.host.address(true));
    ids.push_back(a.host.send({.to = b.host.address(true)}));
    world.run_for(250ms);
  }
  EXPECT_EQ(arrived(ids, b), ids.size());
  world.run_for(10s);
  expect_all_at_rest();
  EXPECT_TRUE(world.resolve(flapping, a.host.address(true)));
}

TEST_F(Subnet, S5_KnownPeersLoseNothingWithNoSm) {
  for (const Mode mode : {Mode::kDatagram, Mode::kConnected}) {
    Node& a = add(in_mode(mode));
    Node& b = add(in_mode(mode));
    warm_up(a, b);
    world.change_subnet().sm_off = 1;
    // An event makes it ask again, and get no answer.
    world.change_subnet().readmit({Pkey{0x8123}});
    for (int second = 0; second < 90; ++second) {
      world.run_for(1s);
      ASSERT_TRUE(reaches(a, b));
      ASSERT_TRUE(reaches(a, b, {.to = kIpv4Broadcast}));
    }
    EXPECT_GT(a[Count::kSaTimeouts], 0U);
    world.change_subnet().restart_sm();
  }
}

// Linux answers each request itself once the subnet manager on its port has died.
struct PortOfDeadSm : ForwardingManagementPort {
  using ForwardingManagementPort::ForwardingManagementPort;

  std::optional<MadPacket> receive_mad() override {
    auto packet = ForwardingManagementPort::receive_mad();
    auto reply = packet && is_dead ? SaMessage::parse(packet->bytes()) : std::nullopt;
    if (!reply) return packet;
    reply->status = SaStatus::kUnsupported;
    packet->mad = reply->encode();
    return packet;
  }

  bool is_dead = false;
};

TEST_F(Subnet, S5_NorWhenTheKernelOfADeadSmAnswersInItsPlace) {
  Node& a = add({.wrap = [](Port& port) {
    port.management = std::make_unique<PortOfDeadSm>(std::move(port.management));
  }});
  Node& b = add();
  warm_up(a, b);
  dynamic_cast<PortOfDeadSm&>(*a.hca.management).is_dead = true;
  world.change_subnet().readmit({Pkey{0x8123}});
  for (int second = 0; second < 30; ++second) {
    world.run_for(1s);
    ASSERT_TRUE(a.host.has_carrier);
    ASSERT_TRUE(reaches(a, b));
    ASSERT_TRUE(reaches(a, b, {.to = kIpv4Broadcast}));
  }
  EXPECT_GT(a[Count::kSaTimeouts], 0U);
}

TEST_F(Subnet, S5_TrafficIsBackWithinTwoSecondsOfAnSmThatGivesNewLids) {
  Node& a = add(in_mode(Mode::kConnected));
  Node& b = add();
  warm_up(a, b);
  warm_up(b, a);
  world.change_subnet().sm_off = 1;
  world.run_for(60s);
  const Lid before = b.interface().control().port().info.lid;

  world.change_subnet().renumber();
  world.run_for(2s);
  EXPECT_NE(b.interface().control().port().info.lid, before);
  EXPECT_TRUE(reaches(a, b, {.to = b.host.address(), .size = 30000}));
  EXPECT_TRUE(reaches(b, a));
  EXPECT_TRUE(reaches(b, a, {.to = kIpv4Broadcast}));
}

TEST_F(Subnet, S5_AJoinAnsweredByTheOldSmIsMadeAgain) {
  Node& a = add();
  Node& b = add();
  world.set_fault(Fault::kMadDelay, 100'000);
  b.host.join(kGroupV4);
  world.settle();
  ASSERT_TRUE(group_of(b, kGroupV4)->query.is_pending());

  world.change_subnet().restart_sm();
  // The new SM hears nothing until the old one's reply has come.
  world.change_subnet().sm_off = 1;
  world.run_for(100ms);
  world.change_subnet().sm_off = 0;
  world.set_fault(Fault::kMadDelay, 0);
  world.run_for(2s);
  EXPECT_TRUE(reaches(a, b, {.to = kGroupV4}));
}

TEST_F(Subnet, S6_TheNewestAddressWinsWhenAPeerMovesTwiceDuringAPathQuery) {
  Node& a = add();
  Node& newest = add();

  const IpAddress ip = newest.host.address();
  Stranger stranger(world, a);
  a.host.neighbours[ip] = {};
  stranger.announce(ip, stranger.address());
  world.settle();

  world.set_fault(Fault::kMadDelay, 100'000);
  const LinkAddress between{{Qpn{0x99}, stranger.address().id.gid}};
  for (const LinkAddress& address : {between, newest.interface().address()}) {
    a.host.send({.to = ip});
    world.settle();
    stranger.announce(ip, address);
    world.settle();
  }
  // What was waiting for either of the earlier addresses follows it too.
  const MessageId last = a.host.send({.to = ip});
  EXPECT_TRUE(all_arrive({last - 2, last - 1, last}, newest, 2s));
  EXPECT_EQ(a.interface().neighbours().find(ip)->address, newest.interface().address());
}

TEST_F(Subnet, S7_WithNoMulticastLidsLeftIpv4WorksAndRetriesBackOff) {
  Node& a = add();
  world.set_fault(Fault::kNoMlids, 1);
  Node& b = add();
  EXPECT_TRUE(world.resolve(a, b.host.address()));
  EXPECT_TRUE(reaches(a, b));

  const IpAddress solicited = solicited_node_group(b.host.address(true));
  EXPECT_PRED2(mentions, group_of(b, solicited)->problem, "no multicast LID");
  world.run_for(10min);
  EXPECT_LT(b[Count::kJoinFailures], 45U);

  world.set_fault(Fault::kNoMlids, 0);
  world.run_for(17s);
  EXPECT_TRUE(world.resolve(a, b.host.address(true)));
}

TEST_F(Subnet, S8_EveryGroupIsRejoinedAfterAPkeyChange) {
  const Pkey pkey{0x8001};
  Node& a = add({.link = {.pkey = pkey}});
  Node& b = add({.link = {.pkey = pkey}});
  b.host.join(kGroupV6);
  const uint16_t index = b.interface().control().port().pkey.index;
  world.change_subnet().exclude({pkey, world.port_of(b)});
  world.change_subnet().restart_sm();
  world.run_for(1s);
  EXPECT_FALSE(b.host.has_carrier);

  world.change_subnet().readmit({pkey});
  world.run_for(1s);
  EXPECT_NE(b.interface().control().port().pkey.index, index);
  introduce(a, b);
  EXPECT_TRUE(reaches(a, b, {.to = kGroupV6}));
  EXPECT_TRUE(reaches(a, b, {.to = kAllNodes}));
}

TEST_F(Subnet, S9_NoBroadcastGroupIsNamed) {
  world.set_fault(Fault::kNoBroadcastGroup, 1);
  EXPECT_PRED2(mentions, reason_at_start(), "has no broadcast group; mark it 'ipoib'");
  expect_carrier_after_healing();
}

TEST_F(Subnet, S9_H4_AMissingPkeyIsNamedAndCarrierComesWithTheKey) {
  world.change_subnet().exclude({Pkey{0x8001}});
  EXPECT_PRED2(mentions, reason_at_start({.link = {.pkey = Pkey{0x8001}}}),
               "not in partition 0x8001; add it");
  world.change_subnet().readmit({Pkey{0x8001}});
  world.settle();
  EXPECT_TRUE(world.nodes().back().host.has_carrier);
}

TEST_F(Subnet, S9_AGroupFasterThanThePortIsNamed) {
  world.set_fault(Fault::kGroupTooFast, 1);
  EXPECT_PRED2(mentions, reason_at_start(), "rate of 200 Gbit/s is above the port's 100");
  expect_carrier_after_healing();
}

TEST_F(Subnet, S9_AFailedAttachIsNamed) {
  world.set_fault(Fault::kAttachFailure, kCertain);
  EXPECT_PRED2(mentions, reason_at_start(), "would not attach it");
  expect_carrier_after_healing();
}

TEST_F(Subnet, S9_ASilentSmIsNamed) {
  world.change_subnet().sm_off = 1;
  EXPECT_PRED2(mentions, reason_at_start(), "does not answer; check that one is running");
  world.change_subnet().restart_sm();
  world.settle();
  EXPECT_TRUE(world.nodes().back().host.has_carrier);
}

TEST_F(Subnet, S9_AFailedSendOnlyJoinIsOnlyACounter) {
  Node& a = add();
  size_t lines = 0;
  log::set_sink([&](log::Level, std::string_view) { ++lines; }, log::Level::kInfo);
  world.set_fault(Fault::kNoMlids, 1);
  a.host.send({.to = kGroupV4});
  world.settle();
  log::set_sink({}, log::Level::kInfo);

  EXPECT_EQ(lines, 0U);
  EXPECT_EQ(a[Count::kSendOnlyJoinFailures], 1U);
  EXPECT_EQ(a[Drop::kTxNoGroup], 1U);
  EXPECT_TRUE(a.host.has_carrier);
}

TEST_F(Subnet, APulledCableIsNamedAndTrafficReturnsWithIt) {
  Node& a = add(in_mode(Mode::kConnected));
  Node& b = add(in_mode(Mode::kConnected));
  warm_up(a, b);
  world.set_cable(a, false);
  world.run_for(10s);
  EXPECT_FALSE(a.host.has_carrier);
  EXPECT_PRED2(mentions, a.interface().control().why_no_carrier(), "cable");
  EXPECT_FALSE(reaches(a, b));
  EXPECT_EQ(a[Drop::kTxNoCarrier], 1U);

  world.set_cable(a, true);
  world.settle();
  EXPECT_TRUE(reaches(a, b, {.to = b.host.address(), .size = 30000}));
}

TEST_F(Subnet, APathThatFailedIsTriedAgainWhenThePeerIsHeard) {
  Node& a = add();
  Node& b = add();
  world.resolve(a, b.host.address());
  world.set_cable(b, false);
  for (int second = 0; second < 40; ++second) {
    a.host.send({.to = b.host.address()});
    world.run_for(1s);
  }
  EXPECT_EQ(a[Drop::kTxNoPath], 40U);
  EXPECT_LT(a[Count::kPathFailures], 8U);

  world.set_cable(b, true);
  world.settle();
  EXPECT_TRUE(all_arrive(burst(a, {.to = b.host.address()}, 1), b, 500ms));
}

TEST_F(Subnet, TheMtuFollowsTheBroadcastGroupUntilTheUserSetsOne) {
  Node& following = add();
  Node& chosen = add();
  chosen.host.set_mtu(1500);
  world.settle();
  world.change_subnet().group_mtu = 5;
  world.change_subnet().restart_sm();
  world.settle();
  EXPECT_EQ(following.host.state.mtu, 4092U);
  EXPECT_EQ(chosen.host.state.mtu, 1500U);
}

}  // namespace
}  // namespace ipoib::sim
