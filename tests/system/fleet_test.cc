// What a host's other tools see of the interface, and guests that the kernel removes.
#include <fcntl.h>

#include <csignal>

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
    EXPECT_TRUE(pod > 0 || at_a.find("guests", "queue", 1).is_object());
    a.ip("netns delete " + a.name() + "-pod");
    ASSERT_TRUE(eventually([&] { return guests_of(at_a) == 1; }));
  }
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

TEST_F(Fleet, SoDoesAMacvlanOfTheBridge) {
  const Interface& at_a = start_bridge(a);
  lab.start(b);
  const Host& guest = lab.add_host();
  a.ip(fmt::format("link add link br0 name eth0 netns {} up type macvlan", guest.name()));
  address(guest, "eth0");
  ASSERT_TRUE(guest.pings(b.v4()));
  EXPECT_EQ(guests_of(at_a), 1U);
  guest.ip("link delete eth0");
  EXPECT_TRUE(eventually([&] { return guests_of(at_a) == 0; }));
}

TEST_F(Fleet, ManyMacvlansLeaveRoomForOtherGroups) {
  const Interface& at_a = lab.start(a);
  lab.start(b);
  const Host& crowd = lab.add_host();
  std::string batch;
  for (int number = 0; number < 750; ++number)
    batch +=
        fmt::format("link add link ib0 name m{} netns {} up type macvlan\n", number, crowd.name());
  a.ip("-batch " + write_file("batch", batch));
  ASSERT_TRUE(eventually([&] { return at_a.count("groups_refused") > 0; }));

  a.ip("address add 239.7.7.7/32 dev ib0 autojoin");
  a.ip("address add 2001:db8::77/64 dev ib0");
  const Host& guest = add_macvlan(a);
  address(guest, "eth0");
  EXPECT_TRUE(eventually([&] { return at_a.is_member_of("239.7.7.7"); }));
  EXPECT_TRUE(eventually([&] { return at_a.is_member_of("ff02::1:ff00:77"); }));
  EXPECT_TRUE(b.pings(guest.v6()));
}

TEST_F(Fleet, AQuitFromTheTerminalEndsTheDaemon) {
  Interface& at_a = lab.start(a);
  at_a.may_fail = true;
  // A terminal's signal has the code of one from the kernel, and so has that for a descriptor.
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe2(ends.data(), O_CLOEXEC), 0);
  const FileDescriptor reader(ends[0]);
  const FileDescriptor writer(ends[1]);
  ASSERT_EQ(::fcntl(reader.get(), F_SETOWN, at_a.show()["pid"].get<int>()), 0);
  ASSERT_EQ(::fcntl(reader.get(), F_SETSIG, SIGQUIT), 0);
  ASSERT_EQ(::fcntl(reader.get(), F_SETFL, O_ASYNC), 0);
  ASSERT_EQ(::write(writer.get(), "x", 1), 1);
  EXPECT_TRUE(eventually([&] { return a.run("ip link show ib0").status != 0; }));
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
