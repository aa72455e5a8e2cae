// The interface as a port of a Linux bridge and as a macvlan's parent, with stock programs.
#include <arpa/inet.h>

#include "tests/system/bridged.h"

namespace ipoib::lab {
namespace {

class BridgedInMode : public Bridged, public testing::WithParamInterface<std::string> {
 protected:
  std::string mode = " --mode " + GetParam();
};
INSTANTIATE_TEST_SUITE_P(, BridgedInMode, ModeTest::modes(), ModeTest::name);

TEST_P(BridgedInMode, H2_GuestsOfABridgeTalkToPeersAndToOtherGuests) {
  const Interface& at_a = start_bridge(a, mode);
  const Interface& at_b = lab.start(b, mode);
  const Host& c = lab.add_host();
  start_bridge(c, mode);
  const Host& first = add_guest(a);
  const Host& second = add_guest(a);
  const Host& far = add_guest(c);
  expect_to_talk(first, b);
  expect_to_talk(second, far);
  expect_to_talk(first, second);
  expect_to_talk(a, b);

  Json guest =
      at_a.find("guests", "mac", Json::parse(first.ip("-json link show eth0"))[0]["address"]);
  ASSERT_TRUE(guest.is_object());
  EXPECT_EQ(guest["mtu"], 1500);
  EXPECT_TRUE(contains(guest["addresses"].dump(), first.v4()));
  EXPECT_TRUE(at_b.find("neigh", "hwaddr", guest["hwaddr"]).is_object());
  EXPECT_EQ(at_a.count("rx_rc_bytes") > 0, GetParam() == "connected");
}

TEST_P(BridgedInMode, WhatIsTooLongForAGuestIsSegmentedOrAnswered) {
  const Interface& at_a = start_bridge(a, mode);
  lab.start(b, mode);
  const Host& guest = add_guest(a);
  for (const std::string& address : {guest.v4(), guest.v6()}) {
    ASSERT_TRUE(b.pings(address));
    const UdpSocket sender(b.name(), address);
    const UdpSocket receiver(guest.name(), address, "eth0");
    const std::string data = pattern(2044 - udp_overhead(address));
    if (address == guest.v4()) {
      sender.set_dont_fragment(false);
      ASSERT_EQ(sender.send_to(address, data), 0);
      EXPECT_EQ(receiver.receive(), data);
    }
    sender.set_dont_fragment(true);
    ASSERT_EQ(sender.send_to(address, data), 0);
    EXPECT_TRUE(eventually([&] { return sender.take_too_big_error() == 1500U; }));
  }
  EXPECT_EQ(at_a.count("rx_cut"), 1U);
  EXPECT_EQ(at_a.count("rx_drop_too_big"), 2U);

  a.ip("link set mtu 2044 dev " + port_of(guest));
  guest.ip("link set mtu 2044 dev eth0");
  b.ip("route flush cache");
  EXPECT_TRUE(eventually([&] { return at_a.find("guests", "mtu", 2044).is_object(); }));
  EXPECT_TRUE(b.pings("-M do -s 2016 " + guest.v4()));
}

TEST_F(Bridged, ARoutedSenderHearsOfTheMtuWhicheverQueueItsFlowTook) {
  const Interface& at_a = start_bridge(a);
  lab.start(b, "--queues 4");
  const Host& guest = add_guest(a);
  b.set("ipv4/conf/all/arp_ignore", 1);
  guest.ip("route add default via " + b.v4());
  ASSERT_TRUE(guest.pings(b.v4()));
  for (int flow = 1; flow <= 8; ++flow) {
    b.ip(fmt::format("address add 198.51.100.{} dev lo", flow));
    b.ip("route flush cache");
    const Result result = b.run(
        fmt::format("ping -n -c 1 -W 15 -M do -s 1900 -I 198.51.100.{} {}", flow, guest.v4()));
    ASSERT_TRUE(contains(result.out, "mtu = 1500")) << result.out << result.err;
  }
  EXPECT_EQ(at_a.count("rx_too_big_errors"), 8U);
}

TEST_F(Bridged, Ipv6WorksWhenTheBridgeHasItsOwnQuerier) {
  lab.start_bare(a, "ib0", "");
  lab.start(b);
  a.ip(
      "link add br0 up type bridge mcast_querier 1 mcast_query_response_interval 10 "
      "mcast_startup_query_interval 100");
  const Host& guest = add_guest(a);
  link_local_of(a, "br0");
  a.ip("link set ib0 master br0");
  EXPECT_TRUE(
      eventually([&] { return contains(a.ip("-details link show ib0"), "mcast_router 2"); }));
  EXPECT_TRUE(guest.pings(b.v6()));
}

TEST_F(Bridged, H2_MacvlansTalkAndLease) {
  lab.start(a);
  lab.start(b);
  start_dnsmasq(b, "");
  const Host& guest = add_macvlan(a);
  EXPECT_NE(lease(guest, "eth0"), "");
  address(guest, "eth0");
  expect_to_talk(guest, b);
}

TEST_F(Bridged, H2_AGuestMovesToAnotherHost) {
  const Host& c = lab.add_host();
  start_bridge(a);
  start_bridge(c);
  lab.start(b);
  const Host& guest = add_guest(a);
  expect_to_talk(guest, b);
  const TcpConnection connection = connect_tcp(guest.name(), b.name(), b.v4());

  a.ip(fmt::format("link set {} netns {}", port_of(guest), c.name()));
  c.ip(fmt::format("link set {} master br0 up", port_of(guest)));
  // So that b cannot find the guest by asking.
  b.set("ipv4/neigh/ib0/mcast_solicit", 0);
  b.set("ipv6/neigh/ib0/mcast_solicit", 0);
  expect_to_talk(guest, b);
  ASSERT_EQ(connection.sender.send("moved"), 0);
  std::array<char, 5> word{};
  EXPECT_TRUE(eventually([&] {
    return ::recv(connection.receiver.get(), word.data(), word.size(), MSG_DONTWAIT) == 5;
  }));
}

TEST_F(Bridged, GuestsJoinAndLeaveGroups) {
  const Interface& at_a = start_bridge(a);
  lab.start(b);
  const Host& guest = add_guest(a);
  for (const std::string group : {"239.1.2.3", "ff05::1:3"}) {
    const UdpSocket far(b.name(), group);
    const UdpSocket near(guest.name(), group, "eth0");
    near.set_member(group, true);
    ASSERT_TRUE(eventually([&] { return at_a.is_member_of(group); }));
    ASSERT_EQ(far.send_to(group, "down"), 0);
    EXPECT_EQ(near.receive(), "down");
    near.set_member(group, false);
  }
  EXPECT_TRUE(eventually(
      [&] { return !at_a.is_member_of("239.1.2.3") && !at_a.is_member_of("ff05::1:3"); }));
}

TEST_F(Bridged, DuplicateAddressesAreDetectedBothWaysAndOnlyThey) {
  const Interface& at_a = start_bridge(a);
  lab.start(b);
  const Host& guest = add_guest(a);
  expect_to_talk(guest, b);
  guest.set("ipv6/conf/eth0/accept_dad", 1);
  b.set("ipv6/conf/ib0/accept_dad", 1);
  guest.ip("address add 2001:db8::99/64 dev eth0");
  guest.ip(fmt::format("address add {}/64 dev eth0", b.v6()));
  b.ip(fmt::format("address add {}/64 dev ib0", guest.v6()));
  EXPECT_TRUE(eventually([&] { return contains(guest.ip("address show dadfailed"), b.v6()); }));
  EXPECT_TRUE(eventually([&] { return contains(b.ip("address show dadfailed"), guest.v6()); }));
  EXPECT_TRUE(eventually([&] { return contains(guest.ip("address show -tentative"), "::99"); }));
  EXPECT_GT(at_a.count("rx_own_echoes"), 0U);
}

TEST_F(Bridged, AGuestIsARouterAndAdvertisesItself) {
  start_bridge(a);
  lab.start(b);
  const Host& router = add_guest(a);
  const Host& beyond = lab.add_host();
  router.ip("link add inner up type veth peer eth0 netns " + beyond.name());
  router.ip("address add 198.51.100.1/24 dev inner");
  router.ip("address add 2001:db8:1::1/64 dev inner");
  router.set("ipv4/conf/all/forwarding", 1);
  router.set("ipv6/conf/all/forwarding", 1);
  for (const char* step :
       {"link set eth0 up", "address add 198.51.100.2/24 dev eth0",
        "address add 2001:db8:1::2/64 dev eth0", "route add default via 198.51.100.1",
        "route add default via 2001:db8:1::1"}) {
    beyond.ip(step);
  }
  b.ip("route add default via " + router.v4());
  const Host& listener = add_guest(a);
  start_dnsmasq(router, "--interface=eth0 --enable-ra --dhcp-range=2001:db8::,ra-only");

  EXPECT_TRUE(eventually([&] { return contains(b.ip("-6 route show default"), "proto ra"); }));
  for (const std::string address : {"198.51.100.2", "2001:db8:1::2"}) {
    ASSERT_TRUE(b.pings(address));
    EXPECT_TRUE(carries_tcp(b, beyond, address));
    EXPECT_TRUE(listener.pings(b.v4()));
  }
  // An announcement that denied its being a router would have cost b the route.
  EXPECT_TRUE(contains(b.ip("-6 neigh show " + link_local_of(router, "eth0")), "router"));
}

TEST_F(Bridged, AGuestConfiguresItselfFromAPeersAdvertisements) {
  start_bridge(a);
  lab.start(b);
  b.set("ipv6/conf/all/forwarding", 1);
  const Host& guest = plug_in(a);
  start_dnsmasq(b, "--enable-ra --dhcp-range=2001:db8::,ra-only");
  EXPECT_TRUE(
      eventually([&] { return contains(guest.ip("-6 address show dynamic"), "2001:db8::"); }));
  EXPECT_TRUE(guest.pings(b.v6()));
}

TEST_F(Bridged, H7_EachGuestHasItsOwnLeaseWhichOutlivesARestart) {
  Interface& at_a = start_bridge(a);
  lab.start(b);
  start_dnsmasq(b, "");
  const Host& first = plug_in(a);
  const Host& second = plug_in(a);
  const Words leases{lease(first, "eth0"), lease(second, "eth0"), lease(a, "br0")};
  EXPECT_EQ(std::set(leases.begin(), leases.end()).size(), 3U);
  EXPECT_EQ(std::ranges::count(leases, ""), 0);
  const std::string mac = Json::parse(first.ip("-json link show eth0"))[0]["address"];
  EXPECT_TRUE(contains(read_file(lab.scratch() + "/leases"),
                       fmt::format("ff:{}:00:03:00:01:{}", mac.substr(6), mac)));

  at_a.daemon.stop();
  lab.start_bare(a, "ib0", "");
  a.ip("link set ib0 master br0");
  EXPECT_EQ(lease(second, "eth0"), leases[1]);
  EXPECT_EQ(lease(first, "eth0"), leases[0]);
}

TEST_F(Bridged, ARenewalThatIsOnlyRoutedOverTheLinkCrossesAsItWasSent) {
  lab.start(a);
  lab.start(b);
  const Host& client = lab.add_host();
  a.ip("link add inner up type veth peer eth0 netns " + client.name());
  a.ip("address add 198.51.100.1/24 dev inner");
  a.set("ipv4/conf/all/forwarding", 1);
  client.ip("link set eth0 up");
  client.ip("address add 198.51.100.9/24 dev eth0");
  client.ip("route add default via 198.51.100.1");
  b.ip("route add default via " + a.v4());
  ASSERT_TRUE(client.pings(b.v4()));

  const Socket server(b.name(), AF_INET, SOCK_DGRAM);
  const Socket sender(client.name(), AF_INET, SOCK_DGRAM);
  sockaddr_in place{.sin_family = AF_INET, .sin_port = htons(67), .sin_addr = {}, .sin_zero = {}};
  ASSERT_EQ(::inet_pton(AF_INET, b.v4().c_str(), &place.sin_addr), 1);
  const auto* address = reinterpret_cast<const sockaddr*>(&place);
  ASSERT_EQ(::bind(server.descriptor(), address, sizeof place), 0);
  ASSERT_EQ(::connect(sender.descriptor(), address, sizeof place), 0);

  // From a client on Ethernet, and from one on another IPoIB link.
  for (const bool is_ethernet : {true, false}) {
    std::string renewal(300, '\0');
    renewal.replace(0, 3, is_ethernet ? "\x01\x01\x06" : std::string("\x01\x20\x00", 3));
    renewal.replace(12, 4, "\xc6\x33\x64\x09");
    if (is_ethernet) renewal.replace(28, 6, "\x52\x54\x01\x02\x03\x09");
    renewal.replace(236, 12, "\x63\x82\x53\x63\x35\x01\x03\x3d\x02\xff\x09\xff");
    ASSERT_EQ(sender.send(renewal), 0);
    EXPECT_EQ(server.receive(), renewal);

    // As NAT leaves it, with the router's own source address.
    if (is_ethernet) continue;
    const Socket router(a.name(), AF_INET, SOCK_DGRAM);
    ASSERT_EQ(::connect(router.descriptor(), address, sizeof place), 0);
    ASSERT_EQ(router.send(renewal), 0);
    EXPECT_EQ(server.receive(), renewal);
  }
}

TEST_F(Bridged, H7_AGuestServesAPlainHost) {
  start_bridge(a);
  lab.start_bare(b, "ib0", "");
  start_dnsmasq(add_guest(a), "");
  EXPECT_NE(lease(b, "ib0"), "");
}

class Keepalived : public Bridged, public testing::WithParamInterface<bool> {
 protected:
  Process& start_keepalived(const Host& host, const std::string& device, int priority) {
    std::string text = "global_defs {\n vrrp_version 3\n}\n";
    int router = 0;
    for (const char* address : {"192.0.2.50/24", "fe80::50/64\n 2001:db8::50/64"}) {
      text += fmt::format(
          "vrrp_instance v{0} {{\n interface {1}\n virtual_router_id {0}\n priority {2}\n"
          " advert_int 0.2\n {3}\n virtual_ipaddress {{\n {4}\n }}\n}}\n",
          ++router, device, priority, GetParam() ? "use_vmac" : "", address);
    }
    const std::string file = write_file(host.name(), text);
    return servers.emplace_back(
        split(fmt::format("keepalived --dont-fork --vrrp --log-console --no-syslog "
                          "--use-file={0} --pid={0}.pid --vrrp_pid={0}.vrrp",
                          file)),
        Launch{host.name()});
  }

  static bool is_master(const Host& host) {
    const std::string addresses = host.ip("address show");
    return contains(addresses, "192.0.2.50") && contains(addresses, "2001:db8::50");
  }
};
INSTANTIATE_TEST_SUITE_P(, Keepalived, testing::Bool(), [](const auto& choice) {
  return choice.param ? "WithVirtualMac" : "WithOwnMac";
});

TEST_P(Keepalived, H8_PeersFollowAVirtualAddress) {
  const Host& c = lab.add_host();
  start_bridge(a);
  lab.start(b);
  const Interface& at_c = lab.start(c);
  // The backup waits only 0.7 s for a master, and a busy machine may take longer to join.
  std::deque<UdpSocket> listeners;
  for (const char* group : {"224.0.0.18", "ff02::12"}) {
    listeners.emplace_back(c.name(), group).set_member(group, true);
    ASSERT_TRUE(eventually([&] { return at_c.is_member_of(group); }));
  }
  const Host& guest = add_guest(a);
  link_local_of(guest, "eth0");
  Process& master = start_keepalived(guest, "eth0", 200);
  ASSERT_TRUE(eventually([&] { return is_master(guest); })) << master.err();
  Process& backup = start_keepalived(c, "ib0", 100);
  const Words shared{"192.0.2.50", "2001:db8::50"};
  for (const std::string& address : shared) ASSERT_TRUE(b.pings(address));
  // The backup hears the master for longer than it would wait for it.
  EXPECT_FALSE(eventually([&] { return contains(backup.err(), "MASTER"); }, 1500ms));
  // Its own memberships are enough, also once the daemon has read them all again.
  listeners.clear();
  EXPECT_FALSE(eventually([&] { return contains(backup.err(), "MASTER"); }, 3s));

  // So that only the announcements can tell b.
  b.set("ipv4/neigh/ib0/mcast_solicit", 0);
  b.set("ipv6/neigh/ib0/mcast_solicit", 0);
  master.stop();
  ASSERT_TRUE(eventually([&] { return is_master(c); })) << backup.err();
  for (const std::string& address : shared) {
    ASSERT_TRUE(b.pings(address));
    EXPECT_TRUE(carries_tcp(b, c, address));
  }
  backup.stop();
}

}  // namespace
}  // namespace ipoib::lab
