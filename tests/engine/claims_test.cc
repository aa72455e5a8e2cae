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
      EXPECT_EQ(client.link->neighbours().find(address)->address, director.link->address());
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
  EXPECT_EQ(client.link->neighbours().find(server.host.address())->address, server.link->address());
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

TEST_F(Claims, AnAddressIsAnnouncedThoughTheFirstQuestionsAreLost) {
  HostState state = server.host.state;
  state.addresses.push_back(kVirtual[0]);
  server.host.set_state(state);
  server.host.refuses_frames = true;
  world.run_for(500ms);
  EXPECT_EQ(client.link->neighbours().find(kVirtual[0]), nullptr);
  server.host.refuses_frames = false;
  world.run_for(500ms);
  EXPECT_NE(client.link->neighbours().find(kVirtual[0]), nullptr);
}

TEST_F(Claims, AddressesThatTheUserDeclaresNeedNoAnswer) {
  HostState state = server.host.state;
  state.addresses.push_back(kVirtual[0]);
  state.are_addresses_declared = true;
  server.host.hidden = {kVirtual[0]};
  server.host.set_state(state);
  world.settle();
  EXPECT_NE(client.link->neighbours().find(kVirtual[0]), nullptr);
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
  ASSERT_EQ(client.link->neighbours().find(server.host.address())->address,
            director.link->address());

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
