// Many MACs behind one link.
#include "tests/engine/bridging.h"

namespace ipoib::sim {
namespace {

class Bridging : public WithGuests {};
INSTANTIATE_TEST_SUITE_P(, Bridging, kBothModes, mode_name);

TEST_P(Bridging, H2_EachGuestIsAHostOfItsOwnToTheFabric) {
  Host& first = add_guest(a);
  Host& second = add_guest(a);
  for (Host* near : {&first, &second, &a.host}) {
    EXPECT_TRUE(talks(b.host, *near));
    EXPECT_TRUE(talks(*near, b.host));
  }
  EXPECT_EQ(b.interface().neighbours().entries().size(), 3U);
  EXPECT_EQ(a[Count::kGuestsAdmitted], 2U);
  EXPECT_EQ(connections(a, Connection::State::kEstablished),
            GetParam() == Mode::kConnected ? 6 : 0);
  EXPECT_EQ(a.counters().total_drops(), 0U);
}

TEST_P(Bridging, FramesWaitInOrderForASlowAdapterWhileOthersPass) {
  for (const bool has_srq : {true, false}) {
    NodeConfig slow = in_mode(GetParam());
    slow.quirks = {.job_time = 20ms, .has_srq = has_srq};
    Node& c = add(slow);
    warm_up(c, b);
    auto& adapter = dynamic_cast<testing::QuirkyAdapter&>(*c.hca.adapters[0]);
    const unsigned blocking_calls = adapter.blocking_calls;
    Host& guest = world.add_guest(c);
    guest.neighbours = c.host.neighbours;

    Ids ids(100);
    for (MessageId& id : ids) id = guest.send({.to = b.host.address()});
    EXPECT_TRUE(reaches(c, b));
    EXPECT_EQ(arrived(ids, b), 0U);
    EXPECT_TRUE(all_arrive(ids, b, 1s));
    EXPECT_TRUE(talks(b.host, guest));
    EXPECT_EQ(adapter.blocking_calls, blocking_calls);
  }
  EXPECT_EQ(world.ledger().overtaken(), 0U);
}

TEST_P(Bridging, H2_PeersFollowAGuestThatMovesWithoutAWord) {
  Node& c = add(in_mode(GetParam()));
  Host& guest = add_guest(a);
  ASSERT_TRUE(talks(b.host, guest));
  for (Node* place : {&c, &a}) {
    place->host.take_in(guest);
    for (const bool v6 : {false, true}) {
      EXPECT_TRUE(delivers(guest, b.host, {.to = b.host.address(v6)}, 1s));
      world.run_for(1s);
      EXPECT_TRUE(delivers(b.host, guest, {.to = guest.address(v6)}));
    }
  }
}

TEST_P(Bridging, AGuestThatMovesReachesItsNewNeighboursByTheirOldMacs) {
  Host& mover = add_guest(a);
  Host& resident = add_guest(b);
  ASSERT_TRUE(talks(mover, resident));
  b.host.take_in(mover);
  EXPECT_TRUE(delivers(mover, resident, {.to = resident.address()}));
  EXPECT_EQ(resident.neighbours.at(mover.address()), mover.state.mac);
}

TEST_P(Bridging, AnAddressThatPassesBetweenGuestsCostsTheFirstNothingElse) {
  Host& router = add_guest(a);
  Host& heir = add_guest(a);
  Host& client = add_guest(b);
  const IpAddress shared = IpAddress::v4({10, 0, 9, 9});
  const auto claim = [&](Host& guest) {
    const IpAddress own = std::exchange(guest.state.addresses[0], shared);
    guest.ask_for(shared);
    guest.state.addresses[0] = own;
    world.run_for(1s);
  };
  claim(router);
  ASSERT_TRUE(talks(client, router));
  const IpAddress beyond = IpAddress::v4({172, 16, 0, 1});
  client.neighbours[beyond] = client.neighbours.at(router.address());
  router.takes_any_destination = true;

  claim(heir);
  EXPECT_TRUE(delivers(client, router, {.to = beyond}));
  EXPECT_EQ(b[Count::kConnectionsOpened], GetParam() == Mode::kConnected ? 1U : 0U);
}

TEST_P(Bridging, WhatABridgeFloodsIsNotSentByItsIpAddress) {
  Host& guest = add_guest(a);
  ASSERT_TRUE(talks(guest, b.host));
  guest.neighbours[b.host.address()] = {{0x52, 0x54, 0, 0, 0, 0x99}};
  EXPECT_FALSE(delivers(guest, b.host, {.to = b.host.address()}, 5s));
  EXPECT_EQ(a[Drop::kTxUnknownNeighbour], 1U);
}

TEST_P(Bridging, H9_GuestsAreAnnouncedAfterARestart) {
  Host& guest = add_guest(a);
  ASSERT_TRUE(talks(b.host, guest));
  World::kill(a);
  world.start(a);
  world.run_for(1s);
  // It has answered our query, and so shown its IPv6 address.
  EXPECT_TRUE(delivers(b.host, guest, {.to = guest.address(true)}));
}

TEST_P(Bridging, ARouterIsNotAnnouncedForWhatItForwards) {
  Host& router = add_guest(a);
  ASSERT_TRUE(talks(router, b.host));
  const HostState own = router.state;
  const uint64_t questions = a[Count::kRxGenerated];
  for (uint8_t number = 1; number <= 100; ++number) {
    router.state.addresses[0] = IpAddress::v4({172, 16, 0, number});
    router.send({.to = b.host.address()});
  }
  router.state = own;
  world.run_for(1s);
  EXPECT_EQ(a[Count::kRxGenerated] - questions, GuestAddresses::kQuestionsPerRound);
  EXPECT_EQ(b.interface().neighbours().find(IpAddress::v4({172, 16, 0, 1})), nullptr);
}

TEST_P(Bridging, AGroupIsHeldUntilItsLastListenerLeavesOrVanishes) {
  Host& first = add_guest(a);
  Host& second = add_guest(a);
  for (const IpAddress& group : {kGroupV4, kGroupV6}) {
    first.join(group);
    second.join(group);
    world.run_for(3 * GroupSnooper::kMembershipLife);
    EXPECT_TRUE(delivers(b.host, first, {.to = group}));
    first.leave(group);
    world.run_for(5s);
    EXPECT_TRUE(delivers(b.host, second, {.to = group}));
    second.leave(group);
    world.run_for(3s);
    EXPECT_FALSE(is_in(a, group));
  }
  first.join(kGroupV4);
  world.settle();
  ASSERT_TRUE(is_in(a, kGroupV4));
  b.host.take_in(first);
  a.host.removed_macs.clear();
  world.run_for(GroupSnooper::kMembershipLife + 1s);
  EXPECT_FALSE(is_in(a, kGroupV4));
  EXPECT_TRUE(is_in(b, kGroupV4));
}

TEST_P(Bridging, APlainInterfaceIsAskedOnlyAboutItsAddressesAndJoinsOnlyItsGroups) {
  warm_up(a, b);
  world.run_for(10min);
  EXPECT_EQ(a[Count::kRxGenerated], a.host.state.addresses.size());
  // Broadcast, all-hosts and all-nodes come on top.
  EXPECT_EQ(a.interface().control().groups().entries().size(), a.host.groups().size() + 3);
}

TEST_P(Bridging, ADeviceThatSharesTheMacIsFoundByItsReports) {
  Host& upper = world.add_upper_device(a);
  upper.join(kGroupV4);
  world.settle();
  // As the TAP does after any report.
  a.interface().set_host_groups(a.host.groups());
  a.wake();
  world.run_for(3 * GroupSnooper::kMembershipLife);
  EXPECT_TRUE(delivers(b.host, upper, {.to = kGroupV4}));
  EXPECT_TRUE(talks(b.host, upper));
}

TEST_P(Bridging, AGuestHearsTheWellKnownGroupsThatItNeverReports) {
  Host& router = add_guest(a);
  for (const uint8_t last_byte : std::to_array<uint8_t>({2, 5, 6, 9, 13, 18, 102})) {
    const IpAddress group = IpAddress::v4({224, 0, 0, last_byte});
    router.join(group);
    EXPECT_TRUE(delivers(b.host, router, {.to = group})) << to_string(group);
  }
  EXPECT_LT(a.interface().control().groups().entries().size(), 32U);
}

TEST_P(Bridging, AndAnyOtherOfThatBlockWhileSomeoneSendsToIt) {
  const IpAddress group = IpAddress::v4({224, 0, 0, 200});
  Host& listener = add_guest(a);
  listener.join(group);
  Node& plain = add();
  EXPECT_FALSE(is_in(a, group));

  b.host.send({.to = group});
  for (int minute = 0; minute < 15; ++minute) {
    world.run_for(1min);
    ASSERT_TRUE(delivers(b.host, listener, {.to = group}));
  }
  EXPECT_FALSE(is_in(plain, group));
  world.run_for(LocalGroups::kLife + 1s);
  EXPECT_FALSE(is_in(a, group));

  listener.send({.to = group});
  world.settle();
  EXPECT_TRUE(is_in(a, group));
}

TEST_P(Bridging, ARestartedListenerIsToldOfSuchAGroupAtOnce) {
  const IpAddress group = IpAddress::v4({224, 0, 0, 200});
  Host& listener = add_guest(a);
  listener.join(group);
  b.host.send({.to = group});
  world.settle();
  World::kill(a);
  world.start(a);
  world.settle();
  b.host.send({.to = group});
  world.settle();
  EXPECT_TRUE(delivers(b.host, listener, {.to = group}));
}

TEST_P(Bridging, WhatIsTooLongForAGuestIsSegmentedOrAnswered) {
  Host& guest = world.add_guest(a);
  guest.port_mtu = 1500;
  guest.join(kGroupV4);
  guest.join(kGroupV6);
  world.run_for(2s);
  ASSERT_TRUE(talks(b.host, guest));
  for (const IpAddress& to : {guest.address(), guest.address(true), kGroupV4, kGroupV6}) {
    SCOPED_TRACE(to_string(to));
    EXPECT_TRUE(delivers(b.host, guest, {.to = to, .size = 1500}));
    for (const size_t size : {1501, 2044}) {
      const bool has_df = to != kGroupV4;
      if (!to.is_multicast()) {
        EXPECT_TRUE(
            delivers(b.host, guest, {.to = to, .size = size, .protocol = IpProtocol::kTcp}));
      }
      if (!to.is_v6()) {
        EXPECT_TRUE(delivers(b.host, guest, {.to = to, .size = size, .dont_fragment = !has_df}));
      }
      if (!has_df) continue;
      const MessageId refused = b.host.send({.to = to, .size = size});
      world.settle();
      EXPECT_EQ(world.ledger().refused_at(refused), 1500U);
    }
  }
  EXPECT_EQ(a[Drop::kRxTooBig], 4U);
  EXPECT_EQ(a[Count::kRxTooBigErrors], 6U);
  // The host keeps its own MTU.
  introduce(b, a);
  EXPECT_TRUE(reaches(b, a, {.to = a.host.address(), .size = 2044}));
}

TEST_P(Bridging, ErrorsIntoTheFabricAreLimited) {
  HostState state = a.host.state;
  state.receive_mtu = 1500;
  a.host.set_state(state);
  warm_up(b, a);
  warm_up(a, b);
  for (int round = 0; round < 5; ++round) {
    burst(b, {.to = a.host.address(), .size = 2000}, 50);
    world.settle();
  }
  EXPECT_EQ(a[Drop::kRxTooBig], 250U);
  EXPECT_EQ(a[Count::kRxTooBigErrors], RxTranslator::kErrorsPerPeriod);
}

TEST_P(Bridging, APortWithNoOffloadsGetsPlainFrames) {
  HostState state = a.host.state;
  state.takes_offloads = false;
  a.host.set_state(state);
  warm_up(b, a);
  EXPECT_TRUE(reaches(
      b, a,
      {.to = a.host.address(), .size = 30000, .protocol = IpProtocol::kTcp, .segment_size = 1000}));
  EXPECT_EQ(a[Count::kRxCoalesced], 0U);
}

TEST_P(Bridging, AFloodOfMacsCostsNoActiveGuestItsPlace) {
  Host& guest = add_guest(a);
  ASSERT_TRUE(talks(guest, b.host));
  Host& flooder = add_guest(a);
  ASSERT_TRUE(talks(flooder, b.host));
  const auto flood = [&](size_t first, size_t count) {
    const Mac own = flooder.state.mac;
    for (size_t number = first; number < first + count; ++number) {
      flooder.state.mac = mac_from_hash(0x42, number);
      flooder.send({.to = kIpv4Broadcast});
    }
    flooder.state.mac = own;
    world.settle();
  };
  flood(0, 2000);
  EXPECT_EQ(a.interface().endpoints().guests().size(), kMaxGuestChannels);
  EXPECT_EQ(a[Drop::kTxTooManyGuests], 2000 - (kMaxGuestChannels - 2));

  world.run_for(Endpoints::kSilenceBeforeReuse + 10s);
  ASSERT_TRUE(talks(guest, b.host));
  const Mac known_as = b.host.neighbours.at(guest.address());
  flood(2000, 2000);
  EXPECT_EQ(a[Count::kGuestsEvicted], kMaxGuestChannels - 2);
  EXPECT_TRUE(talks(b.host, guest));
  EXPECT_EQ(b.host.neighbours.at(guest.address()), known_as);
}

}  // namespace
}  // namespace ipoib::sim
