// What a host's other tools see of the interface, and guests that the kernel removes.
#include "tests/system/bridged.h"

namespace ipoib::lab {
namespace {

class Fleet : public Bridged {
 protected:
  static bool shows_speed(const Host& host, const std::string& speed, const std::string& duplex) {
    const std::string said = host.run("ethtool ib0").out;
    return contains(said, "Speed: " + speed) && contains(said, "Duplex: " + duplex);
  }

  static size_t guests_of(const Interface& interface) { return interface.ask("guests").size(); }
};

TEST_F(Fleet, TheSpeedIsThePortsAndFollowsIt) {
  const Interface& at_a = lab.start(a, "--guid 0x11");
  EXPECT_TRUE(shows_speed(a, "100000Mb/s", "Full"));
  lab.set_fabric("port-speed 56gbit");
  EXPECT_TRUE(eventually([&] { return shows_speed(a, "56000Mb/s", "Full"); }));
  EXPECT_EQ(at_a.show()["speed_mbps"], 56000);
  lab.set_fabric("port 0x11 down");
  EXPECT_TRUE(eventually([&] { return shows_speed(a, "Unknown", "Unknown"); }));
  EXPECT_TRUE(at_a.show()["speed_mbps"].is_null());
}

TEST_F(Fleet, NoWaitSucceedsBeforeTheSubnetManagerIsThere) {
  lab.start(b);
  lab.set_fabric("sm off");
  const Result result =
      a.ctl(fmt::format("up ib0 --no-wait --hca soft:{} --address {}/24", lab.fabric(), a.v4()));
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_TRUE(contains(a.ip("link show ib0"), "NO-CARRIER"));
  lab.set_fabric("sm on");
  EXPECT_TRUE(a.pings(b.v4()));
  EXPECT_EQ(a.ctl("down ib0").status, 0);
}

TEST_F(Fleet, AMacvlanGoesWithItsNamespace) {
  const Interface& at_a = lab.start(a, "--queues 2");
  lab.start(b);
  Host& stays = add_macvlan(a);
  address(stays, "eth0");
  expect_to_talk(stays, b);
  for (int pod = 0; pod < 3; ++pod) {
    a.ip("netns add " + a.name() + "-pod");
    a.ip(fmt::format("link add link ib0 name eth0 netns {}-pod up type macvlan", a.name()));
    a.ip(fmt::format("-n {}-pod address add 192.0.2.{}/24 dev eth0", a.name(), 100 + pod));
    EXPECT_TRUE(b.pings(fmt::format("192.0.2.{}", 100 + pod)));
    EXPECT_EQ(guests_of(at_a), 2U);
    a.ip("netns delete " + a.name() + "-pod");
    ASSERT_TRUE(eventually([&] { return guests_of(at_a) == 1; }));
  }
  EXPECT_EQ(at_a.ask("guests")[0]["queue"], 1);
  expect_to_talk(stays, b);
}

TEST_F(Fleet, ABridgedGuestGoesWithItsPortAndNotWithItsEntry) {
  const Interface& at_a = start_bridge(a);
  lab.start(b);
  const Host& guest = add_guest(a);
  ASSERT_TRUE(guest.pings(b.v4()));
  const std::string mac = Json::parse(guest.ip("-json link show eth0"))[0]["address"];
  guest.ip("link set eth0 down");
  ASSERT_TRUE(eventually([&] { return !contains(a.run("bridge fdb").out, mac); }));
  EXPECT_TRUE(at_a.find("guests", "mac", mac).is_object());
  guest.ip("link delete eth0");
  EXPECT_TRUE(eventually([&] { return at_a.find("guests", "mac", mac).is_null(); }));
}

// The bridge has the neighbour entry, which says whose the gateway's MAC is.
TEST_F(Fleet, ABridgeReachesItsGatewayThroughADaemonThatHasNotMetIt) {
  start_bridge(a);
  const Interface& at_b = lab.start(b);
  b.ip("address add 198.51.100.1 dev lo");
  b.set("ipv4/conf/all/arp_ignore", 1);
  const std::string unknown = "06:00:00:00:00:42";
  a.ip(fmt::format("neighbour replace {} lladdr {} dev br0 nud permanent", b.v4(), unknown));
  a.ip("route add 198.51.100.1 via " + b.v4());
  EXPECT_TRUE(a.pings("198.51.100.1"));
  EXPECT_EQ(at_b.drops(), Counts{});
}

}  // namespace
}  // namespace ipoib::lab
