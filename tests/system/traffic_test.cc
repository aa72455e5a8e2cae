// What crosses the link, between real kernels' stacks.
#include <netinet/udp.h>

#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

// Sends them in one call each, and expects them one by one.
void expect_runs_to_arrive(const Host& from, const Host& to, const std::string& address,
                           size_t size) {
  SCOPED_TRACE(fmt::format("{} bytes each, to {}", size, address));
  const UdpSocket sender(from.name(), address);
  const UdpSocket receiver(to.name(), address);
  sender.set_dont_fragment(false);
  sender.set_option(SOL_UDP, UDP_SEGMENT, static_cast<int>(size));
  const auto run = [&](size_t number) {
    return pattern(std::min<size_t>(60 * size, 60000) + 7, number);
  };
  // As many are on their way at once as fit the receiver's ring and, if they are large, one peer's
  // share of the send queue.
  const size_t together = size > 8192 ? 4 : 10;
  for (size_t number = 0; number < 20; ++number) {
    for (size_t next = number; number % together == 0 && next < number + together; ++next)
      ASSERT_EQ(sender.send_to(address, run(next)), 0);
    const std::string data = run(number);
    for (size_t at = 0; at < data.size(); at += size) {
      ASSERT_TRUE(receiver.receive() == data.substr(at, size)) << number << ' ' << at;
    }
  }
}

class ThreeHosts : public ModeTest {
 protected:
  Host& c = lab.add_host();
  Interface& at_a = start(a);
  Interface& at_b = start(b);
  Interface& at_c = start(c);
};

TEST_P(ThreeHosts, ABurstOfUdpArrivesAsItWasSentEvenInATunnel) {
  ASSERT_EQ(b.run("ethtool -K ib0 rx-udp-gro-forwarding on").status, 0);
  for (const auto& [near, far, address] :
       {std::tuple{&a, &b, "198.51.100.1"}, std::tuple{&b, &a, "198.51.100.2"}}) {
    near->ip("link add tunnel up type vxlan id 1 dstport 4789 udpcsum dev ib0 remote " + far->v4());
    near->ip(fmt::format("address add {}/24 dev tunnel", address));
  }
  for (const std::string& address : {b.v4(), b.v6(), std::string("198.51.100.2")}) {
    ASSERT_TRUE(a.pings(address));
    const UdpSocket sender(a.name(), address);
    const UdpSocket receiver(b.name(), address);
    const auto data = [](size_t number) { return pattern(number % 20 == 19 ? 77 : 300, number); };
    // So that they come in one batch.
    at_b.daemon.pause();
    for (size_t number = 0; number < 50; ++number)
      ASSERT_EQ(sender.send_to(address, data(number)), 0);
    ASSERT_TRUE(eventually([&] { return at_a.count("tx_backlog") == 0; }));
    at_b.daemon.resume();
    for (size_t number = 0; number < 50; ++number) ASSERT_EQ(receiver.receive(), data(number));
  }
  EXPECT_EQ(at_b.count("rx_coalesced") > 0, kernel_is_at_least("6.9"));
}

TEST_P(ThreeHosts, PacketsSentWithUdpSegmentArriveAsDatagrams) {
  for (const std::string& address : {b.v4(), b.v6()}) {
    ASSERT_TRUE(a.pings(address));
    for (const size_t size : {size_t{33}, size_t{1200}, is_connected() ? size_t{9000} : 1996}) {
      expect_runs_to_arrive(a, b, address, size);
    }
  }
  EXPECT_EQ(at_a.count("tx_segmented"), kernel_is_at_least("6.2") ? 120 : 0);
}

TEST_P(ThreeHosts, PingEachOtherByIpv4AndIpv6) {
  for (const Host* to : {&a, &b, &c}) {
    const std::string link_local = link_local_of(*to) + "%ib0";
    for (const Host* from : {&a, &b, &c}) {
      if (from == to) continue;
      for (const std::string& address : {to->v4(), to->v6(), link_local}) {
        // The very first packet waits for its neighbour, its path and its connection.
        EXPECT_EQ(from->run("ping -n -c 1 -W 15 " + address).status, 0)
            << from->name() << " to " << address;
      }
    }
  }
  EXPECT_EQ(at_a.ask("neigh").size(), 2);
  EXPECT_EQ(at_a.find("paths", "gid", at_c.show()["gid"])["lid"], at_c.show()["lid"]);
}

TEST_P(ThreeHosts, RouteThroughAGateway) {
  const Host& far = lab.add_host();
  b.ip("link add eth0 type veth peer name eth0 netns " + far.name());
  for (const auto& [host, number] : {std::pair<const Host*, int>{&b, 1}, {&far, 2}}) {
    host->ip(fmt::format("address add 198.51.100.{}/24 dev eth0", number));
    host->ip(fmt::format("address add 2001:db8:1::{}/64 dev eth0", number));
    host->ip("link set eth0 up");
  }
  b.set("ipv4/ip_forward", 1);
  b.set("ipv6/conf/all/forwarding", 1);
  far.ip("route add default via 198.51.100.1");
  far.ip("route add default via 2001:db8:1::1");
  a.ip("route add default via " + b.v4());
  a.ip("route add default dev ib0 via " + link_local_of(b));

  for (const auto& [there, here] : {std::pair{"198.51.100.2", a.v4()}, {"2001:db8:1::2", a.v6()}}) {
    ASSERT_TRUE(a.pings(there));
    EXPECT_TRUE(carries_tcp(a, far, there, size_t{8} << 20U));
    EXPECT_TRUE(carries_tcp(far, a, here, size_t{8} << 20U));
  }
}

TEST_P(ThreeHosts, BroadcastReachesAll) {
  const UdpSocket sender(a.name(), a.v4());
  const UdpSocket on_b(b.name(), b.v4());
  const UdpSocket on_c(c.name(), c.v4());
  for (const std::string address : {"192.0.2.255", "255.255.255.255", "224.0.0.1"}) {
    ASSERT_EQ(sender.send_to(address, address), 0);
    EXPECT_EQ(on_b.receive(), address);
    EXPECT_EQ(on_c.receive(), address);
  }
}

TEST_P(ThreeHosts, MulticastFollowsJoinsAndLeaves) {
  // Far more bytes than the hosts' announcements and reports come to.
  constexpr size_t kCount = 50;
  constexpr size_t kSize = 1500;
  for (const auto& [name, unicast] : {std::pair{"239.1.2.3", c.v4()}, {"ff05::1:4391", c.v6()}}) {
    const std::string group = name;
    SCOPED_TRACE(group);
    const UdpSocket sender(a.name(), group);
    const UdpSocket on_b(b.name(), group);
    const UdpSocket on_c(c.name(), group);
    const auto set_member = [&](const UdpSocket& socket, const Interface& interface, bool is_in) {
      socket.set_member(group, is_in);
      return eventually([&] {
        return is_in ? interface.is_member_of(group)
                     : interface.find("groups", "address", group).is_null();
      });
    };
    const auto reaches_c = [&, last_address = unicast] {
      const uint64_t before = at_c.count("rx_bytes");
      for (size_t index = 0; index < kCount; ++index) sender.send_to(group, pattern(kSize, index));
      for (size_t index = 0; index < kCount && !HasFailure(); ++index) {
        EXPECT_TRUE(on_b.receive() == pattern(kSize, index));
      }
      sender.send_to(last_address, "last");
      size_t heard = 0;
      while (on_c.receive().value() != "last") ++heard;
      const bool daemon_heard = at_c.count("rx_bytes") - before >= kCount * kSize / 2;
      EXPECT_EQ(heard, daemon_heard ? kCount : 0);
      return daemon_heard;
    };

    ASSERT_TRUE(set_member(on_b, at_b, true));
    EXPECT_FALSE(reaches_c());
    EXPECT_EQ(at_a.find("groups", "address", group)["membership"], "send-only");
    ASSERT_TRUE(set_member(on_c, at_c, true));
    EXPECT_TRUE(reaches_c());
    ASSERT_TRUE(set_member(on_c, at_c, false));
    EXPECT_FALSE(reaches_c());
  }
}

TEST_P(ThreeHosts, FullMtuPingPassesWithDfAndOneByteMoreIsRefused) {
  EXPECT_EQ(at_a.show()["mtu"], mtu());
  for (const std::string& address : {b.v4(), b.v6(), c.v4(), c.v6()}) {
    // ICMP's header is as long as UDP's.
    const size_t size = mtu() - udp_overhead(address);
    EXPECT_EQ(a.run(fmt::format("ping -n -c 1 -W 15 -M do -s {} {}", size, address)).status, 0)
        << address;
    Process too_big(split(fmt::format("ping -n -M do -s {} {}", size + 1, address)), {a.name()});
    EXPECT_TRUE(eventually([&] { return contains(too_big.err(), "message too long"); }));
    EXPECT_TRUE(contains(too_big.err(), std::to_string(mtu()))) << too_big.err();
  }
  for (const Interface* interface : {&at_a, &at_b, &at_c}) {
    EXPECT_EQ(interface->count("tx_fragmented") + interface->count("tx_too_big_errors"), 0);
  }
}

TEST_P(ThreeHosts, LargeFileArrivesIntactOnTheModesOwnTransport) {
  constexpr size_t kSize = (size_t{64} << 20U) + 12345;
  ASSERT_TRUE(a.pings(b.v4()) && a.pings(c.v6()));
  const std::array before = {at_a.drops(), at_b.drops(), at_c.drops()};
  const std::string file = pattern(kSize);
  EXPECT_TRUE(transfer(a.name(), b.name(), b.v4(), file) == file);
  EXPECT_TRUE(transfer(a.name(), c.name(), c.v6(), file) == file);
  EXPECT_EQ((std::array{at_a.drops(), at_b.drops(), at_c.drops()}), before);

  // TCP would mend what we damaged, so ask the receivers whether it had to.
  for (const Host* host : {&b, &c}) {
    EXPECT_EQ(split(host->run("nstat -asz TcpInCsumErrors").out).at(2), "0");
  }
  EXPECT_GE(at_a.count("tx_bytes"), 2 * kSize);
  if (!is_connected()) {
    EXPECT_EQ(at_a.count("tx_rc_bytes"), 0);
    EXPECT_EQ(at_a.ask("conns"), Json::array());
    return;
  }
  EXPECT_GE(at_a.count("tx_rc_bytes"), 2 * kSize);
  for (const Interface* peer : {&at_b, &at_c}) {
    EXPECT_GE(peer->count("rx_rc_bytes"), kSize);
    EXPECT_EQ(at_a.find("conns", "gid", peer->show()["gid"])["state"], "established");
  }
}

INSTANTIATE_TEST_SUITE_P(In, ThreeHosts, ModeTest::modes(), ModeTest::name);

using Traffic = ModeTest;

TEST_P(Traffic, F1BurstThroughARingOfFourArrivesWholeWithNothingAfterIt) {
  // It fits the peer's share of the software queue and the peer's receive ring.
  constexpr size_t kBurst = 400;
  Interface& at_a = start(a, "--send-queue 4");
  start(b, "--recv-queue 512");
  ASSERT_TRUE(a.pings(b.v4()));
  const UdpSocket sender(a.name(), a.v4());
  const UdpSocket receiver(b.name(), b.v4());

  at_a.daemon.pause();
  for (size_t index = 0; index < kBurst; ++index) {
    ASSERT_EQ(sender.send_to(b.v4(), pattern(1000, index)), 0);
  }
  at_a.daemon.resume();
  for (size_t index = 0; index < kBurst; ++index) {
    ASSERT_TRUE(receiver.receive() == pattern(1000, index)) << "packet " << index;
  }

  Json stats;
  EXPECT_TRUE(eventually([&] {
    stats = at_a.ask("stats");
    return stats["tx_posted"] == stats["tx_completed"] && stats["tx_backlog"] == 0;
  }));
  EXPECT_GE(stats["tx_posted"], kBurst);
  EXPECT_GT(stats["tx_queue_stops"], 0);
  EXPECT_EQ(stats["tx_queue_wakes"], stats["tx_queue_stops"]);
  EXPECT_EQ(stats["tx_watchdog_timeouts"], 0);
}

TEST_P(Traffic, ShallowestRingsCarryTcp) {
  start(a, "--send-queue 2");
  start(b, "--send-queue 2");
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
}

TEST_P(Traffic, H3TwoInterfacesOnOnePortTalkAndHearNoEcho) {
  // An interface that heard its own probe would find its link-local address taken.
  for (const Host* host : {&a, &b}) host->set("ipv6/conf/default/accept_dad", 1);
  const Interface& at_a = start(a, "--guid 0x0002c90300000001");
  const Interface& at_b = start(b, "--guid 0x0002c90300000001");
  ASSERT_EQ(at_a.show()["lid"], at_b.show()["lid"]);
  EXPECT_TRUE(a.pings(link_local_of(b) + "%ib0"));
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  EXPECT_TRUE(carries_tcp(b, a, a.v6()));

  const std::string group = "239.1.2.3";
  const UdpSocket on_a(a.name(), group);
  const UdpSocket on_b(b.name(), group);
  on_a.set_member(group, true);
  on_b.set_member(group, true);
  ASSERT_TRUE(eventually([&] { return at_a.is_member_of(group) && at_b.is_member_of(group); }));
  on_a.send_to(group, "from a");
  EXPECT_EQ(on_b.receive(), "from a");
  on_b.send_to(group, "from b");
  EXPECT_EQ(on_a.receive(), "from b");
  EXPECT_GT(at_a.count("rx_own_echoes"), 0);
}

TEST_P(Traffic, AGroupThatIsOnlySentToIsNotShownAsJoinedInFull) {
  const Interface& at_a = start(a);
  const Interface& at_b = start(b);
  const std::string group = "239.1.2.3";
  const UdpSocket on_a(a.name(), group);
  const UdpSocket on_b(b.name(), group);
  on_b.set_member(group, true);
  ASSERT_TRUE(eventually([&] { return at_b.is_member_of(group); }));
  on_a.send_to(group, "from a");
  ASSERT_EQ(on_b.receive(), "from a");

  lab.set_fabric("sm off");
  on_a.set_member(group, true);
  ASSERT_TRUE(
      eventually([&] { return at_a.find("groups", "address", group)["membership"] == "full"; }));
  EXPECT_NE(at_a.find("groups", "address", group)["state"], "joined");
  lab.set_fabric("sm on");
  EXPECT_TRUE(eventually([&] { return at_a.is_member_of(group); }));
}

TEST_P(Traffic, InterfaceThatStopsLeavesItsPortsOtherInterfaceInTheGroups) {
  const Host& c = lab.add_host();
  Interface& at_a = start(a, "--guid 0x0002c90300000001");
  start(b, "--guid 0x0002c90300000001");
  ASSERT_EQ(at_a.daemon.stop().status, 0);
  start(c);
  const UdpSocket receiver(b.name(), b.v4());
  UdpSocket(c.name(), c.v4()).send_to("255.255.255.255", "still there");
  EXPECT_EQ(receiver.receive(), "still there");
}

TEST_P(Traffic, PartitionsAreIsolated) {
  const Host& c = lab.add_host();
  const Interface& at_a = start(a, "--pkey 0x000a");
  start(b, "--pkey 0x800a");
  const Interface& at_c = start(c, "--pkey 0x000b");
  EXPECT_EQ(at_a.show()["pkey"], "0x800a");

  const UdpSocket sender(a.name(), a.v4());
  const UdpSocket on_b(b.name(), b.v4());
  sender.send_to(c.v4(), "to another partition");
  sender.send_to("255.255.255.255", "to all");
  EXPECT_EQ(on_b.receive(), "to all");
  EXPECT_TRUE(carries_tcp(a, b, b.v6()));
  EXPECT_EQ(at_c.count("rx_packets"), 0);
  EXPECT_EQ(at_a.ask("neigh").size(), 1);
}

TEST_P(Traffic, StaticNeighbourWithAMadeUpMacIsReached) {
  start(a);
  start(b);
  a.ip("neighbour replace " + b.v4() + " lladdr 02:00:00:00:00:44 nud permanent dev ib0");
  a.ip("neighbour replace " + b.v6() + " lladdr 02:00:00:00:00:66 nud permanent dev ib0");
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  EXPECT_TRUE(carries_tcp(a, b, b.v6()));
}

INSTANTIATE_TEST_SUITE_P(In, Traffic, ModeTest::modes(), ModeTest::name);

// A sender in connected mode, whose own MTU is above what some destinations can take.
class H1 : public SystemTest {
 protected:
  static constexpr bool kDf = true;
  static constexpr bool kNoDf = false;

  // Of one IP packet of that size, from a host that remembers no earlier error.
  std::string fate(const std::string& address, size_t size, bool dont_fragment) {
    a.ip("-4 route flush cache");
    a.ip("-6 route flush cache table all");
    const UdpSocket sender(a.name(), address);
    const UdpSocket receiver(b.name(), address);
    sender.set_dont_fragment(dont_fragment);
    const std::string data = pattern(size - udp_overhead(address));
    sender.send_to(address, data);

    std::string outcome = "lost";
    eventually([&] {
      if (const auto mtu = sender.take_too_big_error()) outcome = fmt::format("mtu {}", *mtu);
      if (const auto arrived = receiver.receive(0s)) {
        outcome = arrived == data ? "delivered" : "damaged";
      }
      return outcome != "lost";
    });
    return outcome;
  }

  // For a destination that only datagrams reach.
  void expect_limit_of_2044(const std::string& address, const std::string& with_df,
                            const std::string& without_df) {
    SCOPED_TRACE(address);
    EXPECT_EQ(fate(address, 2044, kDf), "delivered");
    EXPECT_EQ(fate(address, 2044, kNoDf), "delivered");
    for (const size_t size : {2045, 65520}) {
      EXPECT_EQ(fate(address, size, kDf), with_df) << size;
      EXPECT_EQ(fate(address, size, kNoDf), without_df) << size;
    }
    EXPECT_EQ(fate(address, 65521, kDf), "mtu 65520");
    EXPECT_EQ(fate(address, 65521, kNoDf), without_df);
  }

  Interface& at_a = lab.start(a, "--mode connected");
};

TEST_F(H1, UnicastToAPeerThatRefusesConnections) {
  lab.start(b, "--datagram-only");
  expect_limit_of_2044(b.v4(), "mtu 2044", "delivered");
  expect_limit_of_2044(b.v6(), "mtu 2044", "mtu 2044");
  EXPECT_EQ(at_a.count("tx_rc_bytes"), 0);
}

TEST_F(H1, EachDatagramOfAGsoPacketIsFittedToThePeer) {
  lab.start(b, "--datagram-only");
  ASSERT_TRUE(a.pings(b.v4()));
  expect_runs_to_arrive(a, b, b.v4(), 5000);
  EXPECT_EQ(at_a.count("tx_fragmented"), 20 * 12);

  const UdpSocket sender(a.name(), b.v6());
  sender.set_option(SOL_UDP, UDP_SEGMENT, 5000);
  ASSERT_EQ(sender.send_to(b.v6(), pattern(10000)), 0);
  EXPECT_TRUE(eventually([&] { return sender.take_too_big_error() == 2044; }));
}

TEST_F(H1, SenderThatWasToldTheMtuGetsThrough) {
  lab.start(b, "--datagram-only");
  ASSERT_EQ(fate(b.v6(), 9000, kNoDf), "mtu 2044");
  const UdpSocket receiver(b.name(), b.v6());
  UdpSocket(a.name(), b.v6()).send_to(b.v6(), pattern(9000));
  EXPECT_TRUE(receiver.receive() == pattern(9000));
}

TEST_F(H1, UnicastToAPeerInDatagramMode) {
  lab.start(b);
  for (const std::string& address : {b.v4(), b.v6()}) {
    for (const size_t size : {65520, 2044, 2045}) {
      EXPECT_EQ(fate(address, size, kDf), "delivered") << address << ' ' << size;
      EXPECT_EQ(fate(address, size, kNoDf), "delivered") << address << ' ' << size;
    }
    EXPECT_EQ(fate(address, 65521, kDf), "mtu 65520") << address;
    EXPECT_EQ(fate(address, 65521, kNoDf), "delivered") << address;
  }
}

TEST_F(H1, MulticastAndBroadcast) {
  for (const char* peer : {"--datagram-only", "--mode datagram", "--mode connected"}) {
    SCOPED_TRACE(peer);
    Interface& at_b = lab.start(b, peer);
    expect_limit_of_2044("224.0.0.1", "delivered", "delivered");
    expect_limit_of_2044("192.0.2.255", "delivered", "delivered");
    expect_limit_of_2044("ff02::1%ib0", "mtu 2044", "mtu 2044");
    at_b.daemon.stop();
  }
}

TEST_F(H1, TcpIsSegmentedForAPeerThatClaimsMoreThanDatagramsCarry) {
  lab.start(b, "--datagram-only");
  b.ip("route replace 192.0.2.0/24 dev ib0 advmss 60000");
  b.ip("route replace 2001:db8::/64 dev ib0 metric 1 advmss 60000");
  for (const std::string& address : {b.v4(), b.v6()}) EXPECT_TRUE(carries_tcp(a, b, address));
  EXPECT_TRUE(carries_tcp(b, a, a.v4()));
  EXPECT_EQ(at_a.count("tx_too_big_errors"), 0);
}

}  // namespace
}  // namespace ipoib::lab
