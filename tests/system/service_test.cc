// The daemon as a service: its configuration file, reloads, restarts and privileges.
#include <fstream>

#include "tests/system/fixture.h"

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

}  // namespace
}  // namespace ipoib::lab
