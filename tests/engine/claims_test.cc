// What a link says in its host's name, and whom it takes a MAC to mean.
#include "tests/engine/scene.h"

namespace ipoib::sim {
namespace {

constexpr std::array<IpAddress, 2> kVirtual = {
    IpAddress::v4({10, 0, 9, 9}),
    IpAddress::v6({0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9, 9})};

class Claims : public Scene {
 protected:
  void give_virtual_addresses(Host& host) {
    HostState state = host.state;
    for (const IpAddress& address : kVirtual) {
      state.addresses.push_back(address);
      host.join(solicited_node_group(address));
    }
    host.set_state(state);
    world.run_for(5s);
  }

  void expect_client_to_stay_with_director() {
    world.run_for(5s);
    for (const IpAddress& address : kVirtual) {
      EXPECT_EQ(client.interface().neighbours().find(address)->address,
                director.interface().address());
      EXPECT_TRUE(reaches(client, director, {.to = address}));
    }
  }

  void let_director_take_over() {
    give_virtual_addresses(director.host);
    for (const IpAddress& address : kVirtual) ASSERT_TRUE(world.resolve(client, address));
  }

  Node& client = add();
  Node& director = add();
  Node& server = add();
};

TEST_F(Claims, H11_AHiddenAddressIsNotAnnouncedWhenAddedNorAtCarrierNorAfterARestart) {
  let_director_take_over();
  server.host.hidden = {kVirtual.begin(), kVirtual.end()};
  give_virtual_addresses(server.host);
  expect_client_to_stay_with_director();

  for (const bool is_plugged_in : {false, true}) {
    world.set_cable(server, is_plugged_in);
    expect_client_to_stay_with_director();
  }
  World::kill(server);
  world.start(server);
  expect_client_to_stay_with_director();
  EXPECT_EQ(client.interface().neighbours().find(server.host.address())->address,
            server.interface().address());
}

TEST_F(Claims, H11_NorIsItTheSourceOfAProbeThoughItWasAnsweredForOnce) {
  give_virtual_addresses(server.host);
  server.host.hidden = {kVirtual.begin(), kVirtual.end()};
  let_director_take_over();

  // Of the server's addresses, the hidden ones are the most like these.
  for (const IpAddress& target :
       {IpAddress::v4({10, 0, 9, 8}),
        IpAddress::v6({0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9, 8})}) {
    client.host.proxy_for(target);
    world.run_for(1s);
    server.host.neighbours[target] = {{0x02, 0xaa, 0xbb, 0xcc, 0xdd, target.is_v6()}};
    EXPECT_TRUE(all_arrive(burst(server, {.to = target}, 1), client, 1s));
  }
  expect_client_to_stay_with_director();
}

TEST_F(Claims, H11_NorIsOneThatOnlyAProbeIsAnsweredFor) {
  let_director_take_over();
  server.host.hidden = {kVirtual[1]};
  server.host.hidden_from_peers = {kVirtual[0]};
  give_virtual_addresses(server.host);
  expect_client_to_stay_with_director();
}

TEST_F(Claims, H11_NorSuchAnAddressOfAGuest) {
  let_director_take_over();
  Host& guest = world.add_guest(server);
  ASSERT_TRUE(world.resolve(guest, client.host.address()));
  const auto send_from = [&](const IpAddress& source) {
    guest.state.addresses[0] = source;
    guest.send({.to = client.host.address()});
    world.run_for(1s);
  };
  guest.hidden_from_peers = {kVirtual[0]};
  send_from(kVirtual[0]);
  expect_client_to_stay_with_director();

  const IpAddress plain = IpAddress::v4({10, 0, 9, 10});
  send_from(plain);
  EXPECT_NE(director.interface().neighbours().find(plain), nullptr);
}

TEST_F(Claims, TheHostIsAskedFromAnAddressThatNobodyHas) {
  const auto asker_with = [&](std::vector<IpPrefix> subnets) {
    HostState state = server.host.state;
    state.subnets = std::move(subnets);
    state.addresses = {server.host.address()};
    for (const bool is_up : {false, true}) {
      server.host.neighbours.clear();
      state.is_up = is_up;
      server.host.set_state(state);
      world.run_for(2s);
    }
    return to_string(server.host.neighbour_at(kLinkMac).value_or(IpAddress{}));
  };
  const auto prefix = [](const char* text) { return IpPrefix::parse(text).value(); };
  ASSERT_EQ(to_string(server.host.address()), "10.0.0.3");
  EXPECT_EQ(asker_with({prefix("9.0.0.1/24"), prefix("10.0.0.3/24")}), "10.0.0.0");
  EXPECT_EQ(asker_with({prefix("10.0.0.3/24"), prefix("11.0.0.1/6")}), "8.0.0.0");
  EXPECT_EQ(asker_with({prefix("10.0.0.3/32"), prefix("192.0.2.77/26")}), "192.0.2.64");
  EXPECT_EQ(asker_with({prefix("10.0.0.3/32")}), "0.0.0.0");
  EXPECT_EQ(asker_with({prefix("9.0.0.1/24"), prefix("10.0.0.3/31")}), "0.0.0.0");
  client.host.ask_for(client.host.state.addresses[0] = IpAddress::v4({10, 0, 0, 0}));
  world.settle();
  EXPECT_EQ(asker_with({prefix("10.0.0.3/24")}), "0.0.0.0");
}

TEST_F(Claims, H8_AnAddressIsAnnouncedInTimeThoughMostAnswersAreLost) {
  HostState state = server.host.state;
  state.addresses.push_back(kVirtual[0]);
  server.host.answers_to_lose = 15;
  server.host.set_state(state);
  world.run_for(1s);
  EXPECT_NE(client.interface().neighbours().find(kVirtual[0]), nullptr);
}

TEST_F(Claims, ABusyHostIsAskedFarMoreOftenButNotForEver) {
  const auto questions_in = [&](Duration time, bool is_busy) {
    Counters counters;
    const Endpoint endpoint;
    Announcer announcer(endpoint);
    const std::array<Waker, 1> wakers{[] {}};
    std::deque<QueueRings> rings;
    rings.emplace_back(wakers[0], wakers, 0);
    QueueSet queues(rings, counters);
    HostAddresses addresses(server.interface().neighbours(), announcer, queues);
    addresses.set_host({.addresses = {kVirtual[0]}}, world.now());
    addresses.set_carrier(true, world.now());
    size_t questions = 0;
    for (Duration passed{}; passed < time; passed += 1ms) {
      if (addresses.poll(is_busy, world.now() + passed)) ++questions;
    }
    return questions;
  };
  EXPECT_EQ(questions_in(1s, false), 19U);
  EXPECT_EQ(questions_in(1s, true), 500U);
  EXPECT_EQ(questions_in(2min, true), questions_in(HostAddresses::kLongestSilence + 1s, true));
}

TEST_F(Claims, AProbeOutlastsLostAnswers) {
  const IpAddress target = client.host.address(true);
  World::kill(client);
  World::kill(server);
  world.start(client);
  world.run_for(5s);
  world.start(server);
  world.run_for(5s);
  server.host.neighbours[target] = peer_mac({Qpn{0x99}, Gid::of_port(Guid{0x99})});
  server.host.answers_to_lose = 12;
  EXPECT_TRUE(all_arrive(burst(server, {.to = target}, 1), client, 1s));
}

TEST_F(Claims, APeerThatHandsOverManyVirtualAddressesKeepsItsOwnTraffic) {
  Host& guest = world.add_guest(client);
  ASSERT_TRUE(world.resolve(guest, server.host.address()));
  for (Node* holder : {&server, &director}) {
    HostState state = holder->host.state;
    for (uint8_t number = 1; number <= 20; ++number) {
      state.addresses.push_back(IpAddress::v4({10, 0, 9, number}));
    }
    holder->host.set_state(state);
    world.run_for(2s);
    // A host may also ask from its virtual addresses.
    for (const IpAddress& address : std::span(state.addresses).last(20)) {
      const IpAddress own = std::exchange(holder->host.state.addresses[0], address);
      holder->host.ask_for(IpAddress::v4({10, 0, 8, 8}));
      holder->host.state.addresses[0] = own;
    }
    world.run_for(2s);
    holder->host.state.addresses.resize(2);
    holder->host.set_state(holder->host.state);
  }
  for (int packet = 0; packet < 10; ++packet) {
    EXPECT_TRUE(all_arrive({guest.send({.to = server.host.address()})}, server, 0s));
    world.run_for(100ms);
  }
}

TEST_F(Claims, AnAddressIsAnnouncedThoughTheFirstQuestionsAreLost) {
  HostState state = server.host.state;
  state.addresses.push_back(kVirtual[0]);
  server.host.set_state(state);
  server.host.refuses_frames = true;
  world.run_for(500ms);
  EXPECT_EQ(client.interface().neighbours().find(kVirtual[0]), nullptr);
  server.host.refuses_frames = false;
  world.run_for(500ms);
  EXPECT_NE(client.interface().neighbours().find(kVirtual[0]), nullptr);
}

TEST_F(Claims, NothingIsAskedOrAnnouncedUntilTheHostsQueueRuns) {
  HostState state = server.host.state;
  state.is_running = false;
  state.needs_snooping = true;
  server.host.set_state(state);
  World::kill(server);
  world.start(server);
  world.run_for(1s);
  ASSERT_TRUE(server.host.has_carrier);
  EXPECT_EQ(server[Count::kRxGenerated], 0U);
  EXPECT_EQ(server[Count::kTxPackets], 0U);

  state.is_running = true;
  server.host.set_state(state);
  world.settle();
  const Neighbour* known = client.interface().neighbours().find(server.host.address());
  ASSERT_NE(known, nullptr);
  EXPECT_EQ(known->address, server.interface().address());
}

TEST_F(Claims, ThousandsOfAddressesAreAnnouncedThoughTheQueuePauses) {
  HostState state = server.host.state;
  for (unsigned number = 0; number < 4000; ++number) {
    state.addresses.push_back(
        IpAddress::v4({10, 9, static_cast<uint8_t>(number >> 8U), static_cast<uint8_t>(number)}));
  }
  server.queues[0].is_frozen = true;
  server.host.set_state(state);
  world.run_for(500ms);
  server.queues[0].is_frozen = false;
  world.run_for(500ms);
  EXPECT_EQ(server.counters().total_drops(), 0U);
  EXPECT_NE(client.interface().neighbours().find(state.addresses.back()), nullptr);
}

TEST_F(Claims, AddressesThatTheUserDeclaresNeedNoAnswer) {
  HostState state = server.host.state;
  state.addresses.push_back(kVirtual[0]);
  state.are_addresses_declared = true;
  server.host.hidden = {kVirtual[0]};
  server.host.set_state(state);
  world.settle();
  EXPECT_NE(client.interface().neighbours().find(kVirtual[0]), nullptr);
}

TEST_F(Claims, APermanentEntryKeepsItsNeighbourThoughAnotherClaimsTheAddress) {
  for (const bool v6 : {false, true}) {
    ASSERT_TRUE(world.resolve(client, server.host.address(v6)));
    client.host.permanent.insert(server.host.address(v6));
  }
  HostState state = director.host.state;
  std::ranges::copy(server.host.state.addresses, std::back_inserter(state.addresses));
  director.host.set_state(state);
  world.run_for(5s);
  ASSERT_EQ(client.interface().neighbours().find(server.host.address())->address,
            director.interface().address());

  const Ids ids = burst(client, {.to = server.host.address()}, 10);
  EXPECT_TRUE(all_arrive(ids, server, 1s));
  EXPECT_EQ(arrived(ids, director), 0U);
}

TEST_F(Claims, AGuestDoesNotGoRoundAGatewayThatWeHaveNotHeardFrom) {
  Host& guest = world.add_guest(client);
  ASSERT_TRUE(world.resolve(guest, director.host.address()));
  guest.neighbours[server.host.address()] = peer_mac({Qpn{0x99}, Gid::of_port(Guid{0x99})});
  guest.permanent.insert(server.host.address());
  const Ids ids = {guest.send({.to = server.host.address()})};
  EXPECT_FALSE(all_arrive(ids, server, 10s));
  EXPECT_EQ(client[Drop::kTxUnknownNeighbour], 1U);
}

TEST_F(Claims, AMadeUpMacLeadsEachPacketToItsOwnDestination) {
  // As with a DPDK program, nothing tells the link whom the MAC stands for.
  Host& program = world.add_upper_device(client);
  for (const Node* peer : {&director, &server, &director}) {
    program.neighbours[peer->host.address()] = {{0x02, 0, 0, 0, 0xaa, 0}};
    EXPECT_TRUE(all_arrive({program.send({.to = peer->host.address()})}, *peer, 0s));
  }
}

}  // namespace
}  // namespace ipoib::sim
