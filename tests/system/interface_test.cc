// An interface's life: what users do to it with ip, restarts, its end, and how its daemon waits.
#include <fstream>

#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

class Live : public ModeTest {
 protected:
  void SetUp() override { ASSERT_TRUE(a.pings(b.v4()) && a.pings(b.v6())); }

  Interface& at_a = start(a);
  Interface& at_b = start(b);
};

TEST_P(Live, DownAndUp) {
  for (int round = 0; round < 3; ++round) {
    a.ip("link set ib0 down");
    const Json shown = at_a.show();
    EXPECT_EQ(shown["carrier"], false);
    EXPECT_TRUE(contains(shown["reason"].dump(), "the interface is down"));
    EXPECT_TRUE(eventually([&] { return at_a.ask("groups").empty(); }));

    a.ip("link set ib0 up");
    at_a.wait_until_ready();
    EXPECT_TRUE(carries_tcp(a, b, b.v4()));
    EXPECT_TRUE(carries_tcp(b, a, a.v6()));
  }
}

TEST_P(Live, ThousandsOfAddresses) {
  const std::string batch = lab.scratch() + "/addresses";
  std::ofstream lines(batch);
  for (int number = 0; number < 4000; ++number)
    lines << fmt::format("address add 198.18.{}.{}/32 dev ib0\n", number / 250, number % 250);
  lines.close();
  a.ip("link set ib0 down");
  a.ip("-batch " + batch);
  ASSERT_EQ(at_a.show()["carrier"], false);
  const uint64_t before = at_a.count("rx_generated");

  a.ip("link set ib0 up");
  EXPECT_TRUE(b.pings(a.v4()));
  EXPECT_TRUE(eventually([&] { return at_a.count("tx_local") >= 4000; }));
  // Each is asked about once, or twice if its answer is late.
  EXPECT_LT(at_a.count("rx_generated") - before, 3 * 4000U);
}

// The daemon finds the interface as it was, but the kernel has dropped its IPv6 address.
TEST_P(Live, ChangeThatIsUndoneAtOnce) {
  for (const Words& changes : {Words{"down", "up"}, Words{"mtu 1000", "mtu 2044"}}) {
    at_a.daemon.pause();
    for (const std::string& change : changes) a.ip("link set ib0 " + change);
    at_a.daemon.resume();
    EXPECT_TRUE(b.pings(a.v4()) && b.pings(a.v6())) << changes[0];
  }
}

TEST_P(Live, AddressThatTheUserDeletesStaysDeleted) {
  a.ip("address delete " + a.v6() + "/64 dev ib0");
  a.ip("link set ib0 txqueuelen 1000");
  // It has the same name and index, in its own namespace.
  b.ip("link set ib0 down");
  at_a.show();
  EXPECT_FALSE(contains(a.ip("address show ib0"), a.v6()));
}

TEST_P(Live, Mtu) {
  for (const size_t size : {size_t{1280}, mtu()}) {
    a.ip(fmt::format("link set ib0 mtu {}", size));
    EXPECT_EQ(at_a.show()["mtu"], size);
    EXPECT_TRUE(a.pings(fmt::format("-M do -s {} {}", size - 28, b.v4())));
    EXPECT_TRUE(carries_tcp(a, b, b.v6()));
  }
}

TEST_P(Live, MtuAboveWhatTheLinkCarriesMakesNoBlackHole) {
  for (const Host* host : {&a, &b}) host->ip("link set ib0 mtu 65521");
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  EXPECT_TRUE(carries_tcp(a, b, b.v6()));
  EXPECT_TRUE(a.pings("-s 65493 " + b.v4()));
}

TEST_P(Live, MacAddress) {
  a.ip("link set ib0 address 02:00:00:00:00:0a");
  EXPECT_EQ(at_a.show()["mac"], "02:00:00:00:00:0a");
  EXPECT_TRUE(carries_tcp(b, a, a.v4()));
  EXPECT_TRUE(carries_tcp(a, b, b.v6()));
}

TEST_P(Live, NewIpAddresses) {
  for (const auto& [host, number] : {std::pair{&a, 1}, {&b, 2}}) {
    host->ip(fmt::format("address add 198.51.100.{}/24 dev ib0", number));
    host->ip(fmt::format("address add 2001:db8:1::ab:{}/64 dev ib0", number));
  }
  EXPECT_TRUE(a.pings("198.51.100.2"));
  EXPECT_TRUE(a.pings("2001:db8:1::ab:2"));
  EXPECT_TRUE(at_b.is_member_of("ff02::1:ffab:2"));
}

TEST_P(Live, Name) {
  a.ip("link set ib0 down");
  a.ip("link set ib0 name storage");
  a.ip("link set storage up");
  at_a.name = "storage";
  at_a.wait_until_ready();
  EXPECT_EQ(at_a.show()["name"], "storage");
  EXPECT_TRUE(refused(a.ctl("show ib0"), 2, "no ipoibd serves 'ib0'"));
  EXPECT_TRUE(carries_tcp(b, a, a.v4()));
  EXPECT_TRUE(carries_tcp(b, a, a.v6()));
  at_a.daemon.stop();
  at_b.daemon.stop();
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_P(Live, Namespace) {
  const Host& c = lab.add_host();
  a.ip("link set ib0 netns " + c.name());
  at_a.host = &c;
  c.ip("address add " + c.v4() + "/24 dev ib0");
  c.ip("address add " + c.v6() + "/64 dev ib0");
  c.ip("link set ib0 up");
  at_a.wait_until_ready();
  EXPECT_EQ(a.ctl("--json show").out, "[]\n");
  EXPECT_FALSE(contains(c.ip("address show ib0"), a.v6()));
  EXPECT_TRUE(carries_tcp(b, c, c.v4()));
  EXPECT_TRUE(carries_tcp(b, c, c.v6()));
}

TEST_P(Live, AliasShowsTheIpoibAddress) {
  EXPECT_TRUE(contains(a.ip("link show ib0"), "alias " + at_a.show()["hwaddr"].get<std::string>()));
}

class H9 : public Live {
 protected:
  void restart_b_with(int signal) {
    // So a's kernel never asks again by itself.
    for (const std::string family : {"ipv4", "ipv6"}) {
      a.set(family + "/neigh/ib0/delay_first_probe_time", 3600);
    }
    const Json before = at_b.show();
    at_b.may_fail = signal == SIGKILL;
    at_b.daemon.stop(signal);

    const Json after = start(b).show();
    EXPECT_NE(after["qpn"], before["qpn"]);
    EXPECT_EQ(after["mac"], before["mac"]);
    EXPECT_EQ(after["guid"], before["guid"]);
    for (const std::string& address : {b.v4(), b.v6()}) {
      EXPECT_TRUE(eventually([&] {
        const Json mac = at_a.find("neigh", "hwaddr", after["hwaddr"])["mac"];
        return mac.is_string() &&
               contains(a.ip("neighbour show " + address), mac.get<std::string>());
      })) << address;
    }
    for (const std::string& address : {b.v4(), b.v6()}) {
      const UdpSocket receiver(b.name(), address);
      UdpSocket(a.name(), address).send_to(address, "first try");
      EXPECT_EQ(receiver.receive(), "first try");
    }
  }
};

TEST_P(H9, PeerRelearnsADaemonThatWasStopped) { restart_b_with(SIGTERM); }
TEST_P(H9, PeerRelearnsADaemonThatWasKilled) { restart_b_with(SIGKILL); }

INSTANTIATE_TEST_SUITE_P(In, Live, ModeTest::modes(), ModeTest::name);
INSTANTIATE_TEST_SUITE_P(In, H9, ModeTest::modes(), ModeTest::name);

class End : public SystemTest {
 protected:
  void expect_end_by_deletion(Interface& interface) {
    interface.may_fail = true;
    const Result result = interface.daemon.wait();
    EXPECT_EQ(result.status, 2);
    EXPECT_TRUE(result.err.ends_with("ipoibd: the interface was deleted\n")) << result.err;
    EXPECT_EQ(lab.leftovers(), Words{});
  }
};

TEST_F(End, BySignalLeavesNothing) {
  for (const int signal : {SIGTERM, SIGINT}) {
    Interface& interface = lab.start(a);
    // Its TAP, its socket, its fabric, its helper and itself.
    EXPECT_EQ(lab.leftovers().size(), 5);
    EXPECT_EQ(interface.daemon.stop(signal).status, 0);
    EXPECT_EQ(lab.leftovers(), Words{});
  }
}

TEST_F(End, AfterAKillTheNextDaemonClearsUp) {
  Interface& killed = lab.start(a);
  killed.may_fail = true;
  killed.daemon.stop(SIGKILL);
  EXPECT_EQ(a.ctl("--json show").out, "[]\n");
  lab.start(a).daemon.stop();
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(End, WhileAPeerIsStalledAndTrafficWaits) {
  Interface& at_a = lab.start(a, "--mode connected");
  Interface& at_b = lab.start(b, "--mode connected");
  ASSERT_TRUE(a.pings(b.v4()));
  at_b.daemon.pause();
  const UdpSocket sender(a.name(), a.v4());
  for (int count = 0; count < 200; ++count) sender.send_to(b.v4(), pattern(60000));
  EXPECT_EQ(at_a.daemon.stop().status, 0);
  EXPECT_EQ(at_b.daemon.stop().status, 0);
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(End, ByDeletingTheInterface) {
  Interface& interface = lab.start(a);
  a.ip("link delete ib0");
  expect_end_by_deletion(interface);
}

TEST_F(End, ByDeletingAnInterfaceThatIsDown) {
  Interface& interface = lab.start(a);
  a.ip("link set ib0 down");
  ASSERT_TRUE(eventually([&] { return interface.ask("groups").empty(); }));
  a.ip("link delete ib0");
  expect_end_by_deletion(interface);
}

TEST_F(End, LeavesTheSocketOfTheDaemonThatTookItsName) {
  Interface& old = lab.start(a);
  old.may_fail = true;
  old.daemon.pause();
  a.ip("link delete ib0");
  ASSERT_EQ(a.ctl("up ib0 --hca soft:" + lab.fabric()).status, 0);
  old.daemon.resume();
  EXPECT_EQ(old.daemon.wait().status, 2);
  EXPECT_EQ(a.ctl("down ib0").status, 0);
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(End, ByDeletingTheNamespace) {
  Interface& interface = lab.start(a);
  must_run({"ip", "netns", "delete", a.name()});
  expect_end_by_deletion(interface);
}

TEST_F(End, ByDeletingTheNamespaceThatItWasMovedTo) {
  Interface& interface = lab.start_bare(a, "ib0", "", {a.name()});
  a.ip("link set ib0 netns " + b.name());
  ASSERT_TRUE(eventually([&] { return b.ctl("show ib0").status == 0; }));
  must_run({"ip", "netns", "delete", b.name()});
  expect_end_by_deletion(interface);
}

// Its parameter is the poll mode.
using Polling = ModeTest;

TEST_P(Polling, CarriesTrafficAndOnlyBusySpinsWhenIdle) {
  Interface& at_a = lab.start(a, "--mode connected --poll " + GetParam());
  lab.start(b, "--poll " + GetParam());
  EXPECT_EQ(at_a.show()["poll"], GetParam());
  EXPECT_TRUE(carries_tcp(a, b, b.v4()));
  EXPECT_TRUE(carries_tcp(b, a, a.v6()));
  if (GetParam() == "busy") {
    EXPECT_EQ(at_a.count("sleeps"), 0);
    return;
  }
  // Half a second in which it does not run at all, however loaded the machine is.
  EXPECT_TRUE(eventually([&] {
    const Duration used = at_a.daemon.cpu_time();
    return !eventually([&] { return at_a.daemon.cpu_time() != used; }, 500ms) &&
           state_of(at_a.daemon.id()) == 'S';
  }));
  EXPECT_TRUE(b.pings(a.v4()));
}

INSTANTIATE_TEST_SUITE_P(By, Polling, testing::Values("event", "adaptive", "busy"), ModeTest::name);

}  // namespace
}  // namespace ipoib::lab
