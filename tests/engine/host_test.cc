// The Ethernet face: addresses, announcements, and what is not sound on either side.
#include "datapath/wire/icmp.h"
#include "datapath/wire/neighbour_discovery.h"
#include "tests/engine/scene.h"
#include "tests/engine/stranger.h"

namespace ipoib::sim {
namespace {

using Restarting = InBothModes;
INSTANTIATE_TEST_SUITE_P(, Restarting, kBothModes, mode_name);

TEST_P(Restarting, H9_PeersRelearnTheNewQpnWithoutAsking) {
  Node& a = add(in_mode(GetParam()));
  Node& b = add(in_mode(GetParam()));
  warm_up(a, b);
  for (const bool is_clean : {true, false}) {
    const Qpn before = b.interface().address().id.qpn;
    is_clean ? world.stop(b) : World::kill(b);
    world.start(b);
    world.run_for(1s);

    ASSERT_NE(b.interface().address().id.qpn, before);
    EXPECT_TRUE(reaches(a, b));
    EXPECT_TRUE(reaches(a, b, {.to = b.host.address(true)}));
    EXPECT_EQ(a.interface().neighbours().entries().size(), 1U);
    EXPECT_EQ(connections(a), GetParam() == Mode::kConnected);
  }
}

TEST_P(Restarting, H9_EvenIfTheFirstAnnouncementsAreLost) {
  Node& a = add(in_mode(GetParam()));
  Node& b = add(in_mode(GetParam()));
  warm_up(a, b);
  World::kill(b);
  world.set_fault(Fault::kLoss, kCertain);
  world.start(b);
  world.run_for(500ms);
  world.set_fault(Fault::kLoss, 0);
  world.run_for(500ms);
  EXPECT_TRUE(reaches(a, b));
}

TEST_P(Restarting, H9_AnAddressThatIsNotAnnouncedIsFoundAgain) {
  Node& a = add(in_mode(GetParam()));
  Node& b = add(in_mode(GetParam()));
  warm_up(a, b);
  World::kill(b);
  b.host.keeps_ipv6_address_elsewhere = true;
  world.start(b);
  world.run_for(1s);
  EXPECT_TRUE(reaches(a, b, {.to = b.host.address(true)}));
}

class Face : public Scene {
 protected:
  Face() { warm_up(a, b); }

  std::vector<uint8_t> frame_to_b(EtherType type, size_t size) const {
    std::vector<uint8_t> frame(EthernetHeader::kSize + size);
    EthernetHeader{a.host.neighbours.at(b.host.address()), a.host.state.mac, type}.write(frame);
    return frame;
  }

  std::vector<uint8_t> ip_packet(IpProtocol protocol, size_t payload_size, bool v6 = false) const {
    std::vector<uint8_t> packet((v6 ? ipv6::kHeaderSize : ipv4::kHeaderSize) + payload_size);
    write_ip_header(packet, b.host.address(v6), a.host.address(v6), protocol, payload_size);
    return packet;
  }

  // It moves that counter and no other, and the link goes on working.
  void expect_one(Drop drop, const std::function<void()>& action) {
    const uint64_t before = a[drop];
    const uint64_t all_before = a.counters().total_drops();
    action();
    world.settle();
    EXPECT_EQ(a[drop], before + 1) << name_of(drop);
    EXPECT_EQ(a.counters().total_drops(), all_before + 1) << name_of(drop);
    EXPECT_TRUE(reaches(a, b));
    expect_all_at_rest();
  }

  Node& a = add();
  Node& b = add();
};

TEST_F(Face, MacsAreFixedFunctionsOfWhatTheyStandFor) {
  const Guid guid{0x0002c90300001895};
  EXPECT_EQ(to_string(interface_mac(guid, kDefaultPkey, "ib0")), "02:b7:77:60:64:7d");
  EXPECT_EQ(to_string(peer_mac({Qpn{0x405}, Gid::of_port(guid)})), "06:79:91:a8:76:e2");
  EXPECT_EQ(interface_mac(guid, Pkey{0x000a}, "ib0"), interface_mac(guid, Pkey{0x800a}, "ib0"));
  EXPECT_NE(interface_mac(guid, kDefaultPkey, "ib0"), interface_mac(guid, kDefaultPkey, "ib1"));
  EXPECT_EQ(a.host.neighbours.at(b.host.address()), peer_mac(b.interface().address().id));
}

TEST_F(Face, ANewAddressIsAnnounced) {
  const IpAddress added = IpAddress::v4({10, 0, 9, 9});
  HostState state = b.host.state;
  state.addresses.push_back(added);
  const uint64_t before = b[Count::kTxGenerated];
  b.host.set_state(state);
  world.run_for(1min);
  EXPECT_EQ(a.interface().neighbours().find(added)->address, b.interface().address());
  EXPECT_EQ(b[Count::kTxGenerated], before + 3);
}

TEST_F(Face, AnUnknownMacIsResolved) {
  // It starts later, and so has never heard of b.
  Node& c = add();
  for (const bool v6 : {false, true}) {
    c.host.neighbours[b.host.address(v6)] = {{0x02, 0xaa, 0xbb, 0xcc, 0xdd, v6}};
    EXPECT_TRUE(reaches(c, b, {.to = b.host.address(v6)}));
  }
}

TEST_F(Face, AMacThatNobodyAnswersForIsCounted) {
  const IpAddress nobody = IpAddress::v4({10, 0, 9, 9});
  a.host.neighbours[nobody] = {{0x02, 0xaa, 0xbb, 0xcc, 0xdd, 0xee}};
  burst(a, {.to = nobody}, 5);
  EXPECT_TRUE(reaches(a, b));
  world.run_for(Scheduler::kLongestWait);
  EXPECT_EQ(a[Drop::kTxUnknownNeighbour], 5U);
  expect_all_at_rest();
}

TEST_F(Face, UnicastFromAnUnknownSenderComesFromTheReservedMac) {
  Stranger stranger(world, a);
  std::vector<uint8_t> packet(ipv4::kHeaderSize);
  write_ip_header(packet, IpAddress::v4({10, 0, 9, 9}), IpAddress::v4({10, 0, 9, 8}),
                  IpProtocol{99}, 0);
  const auto source_of_next = [&] {
    stranger.send(EtherType::kIpv4, packet);
    world.settle();
    return EthernetHeader::parse(a.host.last_frame)->source;
  };
  EXPECT_EQ(source_of_next(), kUnknownSenderMac);
  stranger.announce(IpAddress::v4({10, 0, 9, 9}), stranger.address());
  EXPECT_EQ(source_of_next(), peer_mac(stranger.address().id));
}

TEST_F(Face, ASecondPeerWithTheSameMacIsCountedAndKeptOut) {
  // Found by a search of a few million GUIDs.
  const PeerId first{Qpn{0x99}, Gid::of_port(Guid{0x5e655})};
  const PeerId second{Qpn{0x99}, Gid::of_port(Guid{0x1f5eb4})};
  ASSERT_EQ(peer_mac(first), peer_mac(second));

  Stranger stranger(world, a);
  stranger.announce(IpAddress::v4({10, 0, 9, 1}), {first});
  expect_one(Drop::kRxMacCollision,
             [&] { stranger.announce(IpAddress::v4({10, 0, 9, 2}), {second}); });
  EXPECT_EQ(a.interface().neighbours().find(IpAddress::v4({10, 0, 9, 2})), nullptr);
}

TEST_F(Face, FramesThatCannotCrossAreCounted) {
  const auto sends = [&](std::vector<uint8_t> frame, Offload offload = {}) {
    return [this, frame = std::move(frame), offload] { a.host.send_frame(frame, offload); };
  };
  expect_one(Drop::kTxMalformed, sends({1, 2, 3}));
  expect_one(Drop::kTxNotIp, sends(frame_to_b(EtherType{0x88cc}, 50)));
  expect_one(Drop::kTxNotIp, sends(frame_to_b(EtherType::kConnectionManagement, kMadSize)));
  expect_one(Drop::kTxVlan, sends(frame_to_b(EtherType::kVlan, 50)));
  for (const EtherType type : {EtherType::kArp, EtherType::kIpv4, EtherType::kIpv6}) {
    expect_one(Drop::kTxMalformed, sends(frame_to_b(type, 50)));
  }

  auto frame = frame_to_b(EtherType::kIpv4, 28);
  store_bytes(frame, EthernetHeader::kSize, ip_packet(IpProtocol::kUdp, 8));
  expect_one(Drop::kTxMalformed, sends(frame, {true, 20, 7}));
  expect_one(Drop::kTxMalformed, sends(frame, {true, 0, 10}));
  expect_one(Drop::kTxMalformed, sends(frame, {.segment_size = 4}));
  frame[Mac::kSize] |= 1U;
  expect_one(Drop::kTxMalformed, sends(frame));
  store_bytes(frame, Mac::kSize, peer_mac(b.interface().address().id).bytes);
  expect_one(Drop::kTxLooped, sends(frame));
}

TEST_F(Face, PacketsThatAreNotSoundAreCounted) {
  Stranger stranger(world, a);
  const auto sends = [&](EtherType type, std::vector<uint8_t> payload) {
    return [&stranger, type, payload = std::move(payload)] { stranger.send(type, payload); };
  };
  expect_one(Drop::kRxMalformed, [&] { stranger.send_raw(std::array<uint8_t, 3>{8, 0, 0}); });
  expect_one(Drop::kRxUnknownType, sends(EtherType{0x8035}, {1, 2, 3}));
  for (const EtherType type : {EtherType::kArp, EtherType::kIpv4, EtherType::kIpv6}) {
    expect_one(Drop::kRxMalformed, sends(type, {}));
    expect_one(Drop::kRxMalformed, sends(type, std::vector<uint8_t>(100, 0xff)));
  }
  expect_one(Drop::kMadMalformed, sends(EtherType::kConnectionManagement, {1, 2, 3}));
  expect_one(Drop::kRxMalformed, [&] {
    stranger.announce(b.host.address(), {{kMulticastQpn, stranger.address().id.gid}});
  });

  auto packet = ip_packet(IpProtocol::kTcp, tcp::kHeaderSize);
  packet[ipv4::kHeaderSize + tcp::kOffsetAt] = 0x50;
  expect_one(Drop::kRxBadChecksum, sends(EtherType::kIpv4, packet));
  packet = ip_packet(IpProtocol::kUdp, 8);
  ++packet[ipv4::kTtlAt];
  expect_one(Drop::kRxBadChecksum, sends(EtherType::kIpv4, packet));

  // Sound on Ethernet, but its option is too short for an IPoIB address.
  packet.resize(kEthernetNdSize);
  write_solicitation(packet, b.host.address(true), b.host.state.mac, a.host.address(true));
  expect_one(Drop::kRxMalformed, sends(EtherType::kIpv6, packet));
}

TEST_F(Face, AFrameThatTheHostRefusesIsCounted) {
  expect_one(Drop::kRxHostRefused, [&] {
    a.host.refuses_frames = true;
    b.host.send({.to = a.host.address()});
    world.settle();
    a.host.refuses_frames = false;
  });
}

TEST_F(Face, GoingDownLeavesTheFabricAndComingUpReturns) {
  HostState state = b.host.state;
  state.is_up = false;
  b.host.set_state(state);
  world.settle();
  EXPECT_FALSE(b.host.has_carrier);
  EXPECT_TRUE(b.interface().control().has_left());
  EXPECT_PRED2(mentions, b.interface().control().why_no_carrier(), "the interface is down");

  state.is_up = true;
  b.host.set_state(state);
  world.settle();
  introduce(a, b);
  EXPECT_TRUE(reaches(a, b));
}

}  // namespace
}  // namespace ipoib::sim
