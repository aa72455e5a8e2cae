// The daemon as a service: its configuration file, reloads and restarts.
#include <filesystem>
#include <fstream>

#include <sys/mman.h>

#include "netif/host/steering_table.h"
#include "netif/host/tap/tap_device.h"
#include "tests/system/fixture.h"
#include "tests/system/lab/service_stand_in.h"

namespace ipoib::lab {
namespace {

class Service : public SystemTest {
 protected:
  void configure(const std::string& lines) const { std::ofstream(file) << "[IPoIB]\n" << lines; }

  // Returns the line that the daemon logs about it.
  std::string reload(const Process& daemon, const std::string& lines) const {
    configure(lines);
    const size_t before = daemon.err().size();
    ::kill(daemon.id(), SIGHUP);
    EXPECT_TRUE(eventually([&] { return contains(daemon.err().substr(before), "reload"); }));
    return daemon.err().substr(before);
  }

  Words addresses() const {
    const Words words = split(a.ip("-brief address show dev ib0 scope global"));
    return {words.begin() + 2, words.end()};
  }

  const std::string file = lab.scratch() + "/ib0.conf";
};

TEST_F(Service, ReloadTakesEachKeyThatItCan) {
  configure("Address=192.0.2.9/24 2001:db8::9/64\n");
  const Interface& at_a = lab.start_bare(a, "ib0", "--config " + file);
  lab.start(b, "--mode connected");
  a.ip("address add 203.0.113.1/24 dev ib0");

  const std::string addressed = "Address=192.0.2.1/24 2001:db8::1/64\n";
  EXPECT_TRUE(
      contains(reload(at_a.daemon, addressed + "Mode=connected\nPoll=event\n"), "reloaded"));
  EXPECT_EQ(addresses(), (Words{"203.0.113.1/24", "192.0.2.1/24", "2001:db8::1/64"}));
  EXPECT_EQ(at_a.show()["poll"], "event");
  EXPECT_EQ(at_a.show()["mtu"], 65520);
  EXPECT_TRUE(a.pings("-M do -s 60000 " + b.v4()));

  reload(at_a.daemon, addressed + "MTUBytes=1500\n");
  EXPECT_EQ(at_a.show()["mode"], "datagram");
  EXPECT_EQ(at_a.show()["mtu"], 1500);

  configure(addressed + "LogLevel=warning\n");
  const std::string logged = at_a.daemon.err();
  ::kill(at_a.daemon.id(), SIGHUP);
  EXPECT_TRUE(eventually([&] { return at_a.show()["mtu"] == 2044; }));
  EXPECT_TRUE(carries_tcp(b, a, a.v6()));
  EXPECT_EQ(at_a.daemon.err(), logged);
}

TEST_F(Service, ReloadKeepsWhatOthersAddedAndPutsBackWhatTheyTook) {
  a.set("ipv4/conf/all/promote_secondaries", 0);
  a.set("ipv4/conf/default/promote_secondaries", 0);
  configure("Address=192.0.2.1/24\n");
  const Interface& at_a = lab.start_bare(a, "ib0", "--config " + file);
  a.ip("address add 192.0.2.77/24 dev ib0");
  a.ip("route add 198.51.100.0/24 via 192.0.2.2");
  const std::string lines = "Address=192.0.2.5/24\nMTUBytes=1500\n";
  reload(at_a.daemon, lines);
  EXPECT_EQ(addresses(), (Words{"192.0.2.77/24", "192.0.2.5/24"}));
  EXPECT_TRUE(contains(a.ip("route"), "198.51.100.0/24"));

  a.ip("address delete 192.0.2.5/24 dev ib0");
  a.ip("link set ib0 mtu 1400");
  reload(at_a.daemon, lines);
  EXPECT_EQ(addresses(), (Words{"192.0.2.77/24", "192.0.2.5/24"}));
  EXPECT_EQ(at_a.show()["mtu"], 1500);
}

TEST_F(Service, ReloadLeavesWhatTheFileDoesNotName) {
  a.set("ipv4/conf/default/promote_secondaries", 0);
  configure("Address=192.0.2.1/24\nMTUBytes=1500\n");
  const Interface& at_a = lab.start_bare(a, "ib0", "--config " + file);
  a.ip("link set ib0 mtu 1400");
  for (const char* lines : {"Address=192.0.2.5/24\n", "Mode=connected\n", ""}) {
    reload(at_a.daemon, lines);
    EXPECT_EQ(at_a.show()["mtu"], 1400) << lines;
    EXPECT_EQ(a.run("cat /proc/sys/net/ipv4/conf/ib0/promote_secondaries").out, "0\n") << lines;
  }

  ASSERT_EQ(a.ctl("set ib0 mtu 1300").status, 0);
  reload(at_a.daemon, "");
  EXPECT_EQ(at_a.show()["mtu"], 2044);
}

TEST_F(Service, FailedReloadChangesNothing) {
  a.set("ipv6/conf/default/disable_ipv6", 1);
  configure("Address=192.0.2.1/24\n");
  const Interface& at_a = lab.start_bare(a, "ib0", "--config " + file);
  const Json before = at_a.show();
  const std::map<std::string, std::string> faults = {
      {"Colour=blue", file + ":5: there is no key 'Colour'"},
      {"PartitionKey=5\nSendQueue=8", "restart the daemon to change PartitionKey=, SendQueue="},
      {"Address=2001:db8::1/64", "check that IPv6 is enabled"}};
  for (const auto& [lines, complaint] : faults) {
    const std::string logged =
        reload(at_a.daemon, "Mode=connected\nPoll=event\nAddress=198.51.100.1/24\n" + lines);
    EXPECT_TRUE(contains(logged, "changed nothing") && contains(logged, complaint)) << logged;
    EXPECT_EQ(at_a.show(), before);
    EXPECT_EQ(addresses(), Words{"192.0.2.1/24"});
  }
}

TEST_F(Service, FailedReloadRemovesNoAddressThatWasThere) {
  a.set("ipv6/conf/default/disable_ipv6", 1);
  configure("");
  const Interface& at_a = lab.start_bare(a, "ib0", "--config " + file);
  a.ip("address add 192.0.2.1/24 dev ib0");
  EXPECT_TRUE(
      contains(reload(at_a.daemon, "Address=192.0.2.1/24 2001:db8::1/64\n"), "changed nothing"));
  EXPECT_TRUE(contains(a.ip("address show ib0"), "192.0.2.1/24"));
}

TEST_F(Service, CheckingTheFileStartsNothing) {
  configure("mode = Connected\n");
  const Result checked = a.ctl("up ib0 --check-config --pkey 1 --config " + file);
  EXPECT_EQ(checked.status, 0);
  EXPECT_EQ(checked.out, "[IPoIB]\nMode=connected\nPartitionKey=0x8001\n");
  configure("Mode=reliable\n");
  EXPECT_TRUE(refused(a.ctl("up ib0 --mode datagram --config " + file), 1, file + ":2: Mode="));
  EXPECT_TRUE(refused(a.ctl("up ib0 --check-config"), 1, "--config"));
  EXPECT_EQ(lab.leftovers(), Words{});
}

class Unit : public Service {
 protected:
  Process& start(const std::string& lines, Duration watchdog = 10s) {
    configure(fmt::format("HCA=soft:{}\n{}", lab.fabric(), lines));
    return systemd.start({ipoibd(), "ib0", "--config", file}, watchdog);
  }
  static Json link_in(const Host& host) { return Json::parse(host.ip("-json link show ib0"))[0]; }
  // Returns the MTU, once the new daemon has seen the interface.
  size_t restart(const std::string& lines, int signal = SIGTERM) {
    const auto ask = [&] { return Json::parse(a.ctl("--json show ib0").out).at(0); };
    ask();
    systemd.end(signal);
    start(lines);
    const size_t mtu = ask().at("mtu");
    EXPECT_EQ(link_in(a)["mtu"], mtu);
    return mtu;
  }

  ServiceStandIn systemd{lab.scratch() + "/notify"};
  const std::string in_a = "NetworkNamespace=" + a.name() + '\n';
  const std::string addressed = in_a + "Address=192.0.2.1/24 2001:db8::1/64\n";
};

TEST_F(Unit, RestartAndCrashKeepTheInterfaceAndItsConnections) {
  lab.start(b, "--mode connected");
  start(addressed + "Address=198.51.100.1/24\n");
  a.ip("address add 203.0.113.1/24 dev ib0");
  ASSERT_TRUE(a.pings(b.v4()));
  const Json index = link_in(a)["ifindex"];
  const TcpConnection connection = connect_tcp(b.name(), a.name(), a.v4());
  const std::string count_changes =
      "ip netns exec " + a.name() + " cat /sys/class/net/ib0/carrier_changes";
  const std::string carrier_changes = must_run(split(count_changes));

  for (const int signal : {SIGTERM, SIGKILL}) {
    EXPECT_EQ(systemd.end(signal).status, signal == SIGTERM ? 0 : 128 + signal);
    ASSERT_EQ(connection.sender.send("meanwhile"), 0);
    start(addressed + "Mode=connected\n");
    std::string arrived(9, '\0');
    EXPECT_TRUE(eventually([&] {
      return ::recv(connection.receiver.get(), arrived.data(), arrived.size(), MSG_DONTWAIT) > 0;
    }));
    EXPECT_EQ(arrived, "meanwhile");
    EXPECT_EQ(systemd.stored(), 1 + SteeringTable::kMaxRingsPerQueue);
  }
  EXPECT_EQ(link_in(a)["ifindex"], index);
  EXPECT_EQ(link_in(a)["mtu"], 65520);
  EXPECT_EQ(must_run(split(count_changes)), carrier_changes);
  EXPECT_EQ(addresses(), (Words{"192.0.2.1/24", "203.0.113.1/24", "2001:db8::1/64"}));
  EXPECT_TRUE(carries_tcp(a, b, b.v6()));

  systemd.end();
  systemd.release_store();
  EXPECT_NE(a.run("ip link show ib0").status, 0);
}

TEST_F(Unit, DeathOfTheHelperKeepsTheInterface) {
  Process& daemon = start(addressed);
  const Json before = link_in(a);
  ::kill(daemon.helper_id(), SIGKILL);
  ASSERT_TRUE(systemd.listen_until([&] { return daemon.has_ended(); }));
  EXPECT_EQ(systemd.end().status, 2);
  EXPECT_EQ(link_in(a)["flags"], before["flags"]);
  start(addressed);
  EXPECT_EQ(link_in(a)["ifindex"], before["ifindex"]);
}

TEST_F(Unit, RestartAndReloadLeaveTheAttributesOfTheFilesAddresses) {
  const std::string lines = fmt::format("HCA=soft:{}\n{}", lab.fabric(), addressed);
  const Process& daemon = start(addressed);
  a.ip("address change 192.0.2.1/24 dev ib0 metric 500 valid_lft 900 preferred_lft 900");
  a.ip("address change 2001:db8::1/64 dev ib0 nodad preferred_lft 0 noprefixroute");
  const auto expect_attributes = [&] {
    const std::string listed = a.ip("address show ib0 scope global");
    for (const char* word : {"metric 500", "dynamic", "deprecated", "noprefixroute"}) {
      EXPECT_TRUE(contains(listed, word)) << word << " in\n" << listed;
    }
  };
  reload(daemon, lines);
  expect_attributes();
  reload(daemon, lines + "Address=198.51.100.1/24\n");
  expect_attributes();
  restart(addressed);
  expect_attributes();
}

TEST_F(Unit, RestartAndReloadChangeAPrefixLength) {
  const Process& daemon = start(addressed);
  reload(daemon,
         fmt::format("HCA=soft:{}\n{}Address=192.0.2.1/25 2001:db8::1/48\n", lab.fabric(), in_a));
  EXPECT_EQ(addresses(), (Words{"192.0.2.1/25", "2001:db8::1/48"}));
  restart(addressed);
  EXPECT_EQ(addresses(), (Words{"192.0.2.1/24", "2001:db8::1/64"}));
}

TEST_F(Unit, RestartLeavesAnMtuThatAnotherProgramSet) {
  const std::string connected = in_a + "Mode=connected\n";
  start(connected);
  // The last is one that a daemon might have chosen.
  for (const size_t mtu : {9000U, 1500U, 2044U}) {
    a.ip(fmt::format("link set ib0 mtu {}", mtu));
    EXPECT_EQ(restart(connected), mtu);
    EXPECT_EQ(restart(in_a, SIGKILL), mtu);
    EXPECT_EQ(restart(connected), mtu);
  }
  systemd.end();
  a.ip("link set ib0 mtu 8000");
  start(connected);
  EXPECT_EQ(restart(connected), 8000);

  EXPECT_EQ(restart(connected + "MTUBytes=7000\n"), 7000);
  a.ip("link set ib0 mtu 6000");
  EXPECT_EQ(restart(connected), 6000);
}

TEST_F(Unit, RestartTakesBackAnMtuThatTheLastDaemonSet) {
  // It keeps the fabric in being.
  lab.start(b);
  start(in_a);
  EXPECT_EQ(restart(in_a + "Mode=connected\n"), 65520);
  EXPECT_EQ(restart(in_a + "MTUBytes=1000\n", SIGKILL), 1000);
  EXPECT_EQ(restart(addressed), 2044);
  EXPECT_EQ(addresses(), (Words{"192.0.2.1/24", "2001:db8::1/64"}));
  ASSERT_EQ(a.ctl("set ib0 mtu 1300").status, 0);
  EXPECT_EQ(restart(in_a, SIGKILL), 2044);

  lab.set_fabric("mtu 4096");
  ASSERT_TRUE(systemd.listen_until([&] { return link_in(a)["mtu"] == 4092; }));
  // Any change of the MTU, however brief, would undo this.
  a.set("ipv6/conf/ib0/mtu", 1500);
  EXPECT_EQ(restart(in_a), 4092);
  EXPECT_EQ(a.run("cat /proc/sys/net/ipv6/conf/ib0/mtu").out, "1500\n");
  lab.set_fabric("mtu 2048");
  ASSERT_TRUE(systemd.listen_until([&] { return link_in(a)["mtu"] == 2044; }));
  EXPECT_EQ(restart(in_a + "Mode=connected\n"), 65520);
}

TEST_F(Unit, RestartTakesOverFromRelease020) {
  {
    // Its TAP has one ring.
    const NamespaceVisit visit(NetworkNamespace::named(a.name()));
    std::vector<TapDevice> tap = TapDevice::create("ib0", 1, 1);
    systemd.store("tap", FileDescriptor(::dup(tap.front().descriptor())));
    systemd.store("settings", FileDescriptor(::memfd_create("settings", 0)));
    systemd.rewrite("settings", "[IPoIB]\n" + in_a);
    a.ip("link set ib0 up");
  }
  const Json index = link_in(a)["ifindex"];
  start(in_a);
  EXPECT_EQ(Json::parse(a.ctl("--json show ib0").out)[0]["host_rings"], 1);
  for (const auto& [left, expected] : {std::pair{2044, 65520}, {4092, 65520}, {9000, 9000}}) {
    systemd.end();
    a.ip(fmt::format("link set ib0 mtu {}", left));
    systemd.rewrite("settings", "[IPoIB]\nMode=datagram\n" + in_a);
    start(in_a + "Mode=connected\n");
    EXPECT_EQ(link_in(a)["mtu"], expected);
    EXPECT_EQ(link_in(a)["ifindex"], index);
  }
}

TEST_F(Unit, RestartRenewsOnlyItsOwnAlias) {
  start(in_a);
  restart(in_a);
  EXPECT_EQ(link_in(a)["ifalias"], Json::parse(a.ctl("--json show ib0").out)[0]["hwaddr"]);
  a.ip("link set ib0 alias storage");
  restart(in_a);
  EXPECT_EQ(link_in(a)["ifalias"], "storage");
}

TEST_F(Unit, RestartLeavesTheSettingsOfTheInterfaceAndOfItsBridgePort) {
  const auto multicast_router = [&] {
    return Json::parse(a.ip("-json -details link show ib0"))[0]["linkinfo"]["info_slave_data"].at(
        "multicast_router");
  };
  start(addressed);
  a.ip("link add br0 type bridge");
  systemd.end();
  a.ip("link set ib0 master br0");
  start(addressed);
  EXPECT_EQ(multicast_router(), 2);

  a.set("ipv4/conf/ib0/promote_secondaries", 0);
  a.ip("link set ib0 txqueuelen 100");
  for (const int chosen : {0, 1}) {
    a.ip(fmt::format("link set ib0 type bridge_slave mcast_router {}", chosen));
    restart(in_a);
    EXPECT_EQ(multicast_router(), chosen);
  }
  EXPECT_EQ(a.run("cat /proc/sys/net/ipv4/conf/ib0/promote_secondaries").out, "0\n");
  EXPECT_EQ(link_in(a)["txqlen"], 100);
}

TEST_F(Unit, RestartKeepsEveryQueueUnlessTheirNumberChanges) {
  lab.start(b);
  start(addressed + "Queues=3\n");
  const Json index = link_in(a)["ifindex"];
  systemd.end();
  start(addressed + "Queues=3\n");
  EXPECT_EQ(link_in(a)["ifindex"], index);
  for (int flow = 0; flow < 48; ++flow) ASSERT_TRUE(carries_tcp(a, b, b.v4(), 10'000));
  for (const Json& queue : Json::parse(a.ctl("--json queues ib0").out)) {
    EXPECT_GT(queue["tx_bytes"], 10'000);
  }

  systemd.end();
  start(addressed + "Queues=2\n");
  EXPECT_EQ(systemd.stored(), 1 + 2 * SteeringTable::kMaxRingsPerQueue);
  EXPECT_TRUE(a.pings(b.v4()));
  EXPECT_EQ(systemd.end().status, 0);
}

TEST_F(Unit, RestartFindsAMovedInterface) {
  start(addressed);
  a.ip("link set ib0 netns " + b.name() + " name moved");
  b.ip("link set moved up");
  systemd.end();
  start(addressed);
  EXPECT_TRUE(contains(b.ctl("--json show moved").out, R"("carrier":true)"));
  EXPECT_EQ(b.ip("-4 address show dev moved"), "");
  EXPECT_EQ(systemd.end().status, 0);
}

TEST_F(Unit, RestartReplacesAnInterfaceThatItCannotUse) {
  start(addressed);
  systemd.end();
  a.ip("link delete ib0");
  start(addressed);
  EXPECT_EQ(addresses(), (Words{"192.0.2.1/24", "2001:db8::1/64"}));
  systemd.end();
  start("NetworkNamespace=" + b.name());
  EXPECT_NE(a.run("ip link show ib0").status, 0);
  EXPECT_EQ(systemd.stored(), 1 + SteeringTable::kMaxRingsPerQueue);

  Process down({ipoibctl(), "down", "ib0"}, {b.name()});
  ASSERT_TRUE(systemd.listen_until([&] { return down.has_ended(); }));
  EXPECT_EQ(systemd.end().status, 0);
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(Unit, CarrierGoesWhenTheNextDaemonCannotStart) {
  start(in_a);
  systemd.end();
  configure("HCA=absent_0\n" + in_a);
  EXPECT_ANY_THROW(systemd.start({ipoibd(), "ib0", "--config", file}));
  EXPECT_TRUE(contains(a.ip("link show ib0"), "UP") &&
              !contains(a.ip("link show ib0"), "LOWER_UP"));
  EXPECT_TRUE(systemd.end().err.find("<3>ipoibd: ") != std::string::npos);
}

TEST_F(Unit, ReportsItsLifeItsLinkAndAFailedReload) {
  const Process& daemon = start(in_a, 60ms);
  EXPECT_EQ(systemd.last("STATUS"), "carrier on");
  EXPECT_TRUE(systemd.listen_until([&] { return systemd.times_heard("WATCHDOG") > 10; }));

  configure("Colour=blue\n");
  ::kill(daemon.id(), SIGHUP);
  EXPECT_TRUE(systemd.listen_until([&] { return contains(systemd.last("STATUS"), "'Colour'"); }));
  a.ip("link set ib0 down");
  EXPECT_TRUE(
      systemd.listen_until([&] { return systemd.last("STATUS").starts_with("no carrier: "); }));

  const Result result = systemd.end();
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(systemd.times_heard("READY"), 1);
  EXPECT_EQ(systemd.last("STOPPING"), "1");
  EXPECT_TRUE(contains(result.err, "<6>carrier on")) << result.err;
  EXPECT_TRUE(contains(result.err, "\n<4>the reload changed nothing")) << result.err;
}

}  // namespace
}  // namespace ipoib::lab
