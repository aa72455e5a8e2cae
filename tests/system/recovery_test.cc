// What peers are told of a host's addresses, and how they find it again after an outage.
#include <fstream>
#include <thread>

#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

class HiddenAddress : public SystemTest {
 protected:
  // `b` is a real server, with these on its interface and out of all its ARP and ND.
  HiddenAddress() {
    const std::string rules = lab.scratch() + "/rules";
    std::ofstream(rules) << R"(
      table arp hide {
        chain out { type filter hook output priority 0; arp saddr ip 192.0.2.100 drop; }
      }
      table ip6 hide {
        chain in { type filter hook input priority 0; 
          icmpv6 type nd-neighbor-solicit @th,64,128 0x20010db8000000000000000000000100 drop;
         }
      })";
    must_run({"nft", "-f", rules}, {b.name()});
  }

  // Once the server's last announcement has been sent.
  void expect_client_to_stay(const Interface& client, const Interface& server,
                             const Interface& director) const {
    const Json hwaddr = server.show()["hwaddr"];
    ASSERT_TRUE(eventually([&] {
      const Json row = client.find("neigh", "hwaddr", hwaddr);
      return contains(row.dump(), '"' + b.v4() + '"') && contains(row.dump(), '"' + b.v6() + '"');
    }));
    const auto has_claimed = [&] {
      const std::string row = client.find("neigh", "hwaddr", hwaddr).dump();
      return std::ranges::any_of(addresses,
                                 [&](const auto& address) { return contains(row, address); });
    };
    EXPECT_FALSE(eventually(has_claimed, 1s));
    const std::string mac = client.find("neigh", "hwaddr", director.show()["hwaddr"])["mac"];
    for (const std::string& address : addresses) {
      EXPECT_TRUE(contains(a.ip("neigh show " + address), mac));
    }
  }

  const Words addresses{"192.0.2.100", "2001:db8::100"};
  const std::string options = "--address 192.0.2.100/32 --address 2001:db8::100/128";
};

TEST_F(HiddenAddress, H11_IsClaimedNeitherAtAStartNorAfterAFlap) {
  const Interface& client = lab.start(a);
  const Interface& director = lab.start(lab.add_host(), options);
  for (const std::string& address : addresses) ASSERT_TRUE(a.pings(address));
  Interface& server = lab.start(b, options);
  expect_client_to_stay(client, server, director);

  const std::string port = "port " + server.show()["guid"].get<std::string>();
  lab.set_fabric(port + " down");
  ASSERT_TRUE(eventually([&] { return server.show()["carrier"] == false; }));
  lab.set_fabric(port + " up");
  server.wait_until_ready();
  expect_client_to_stay(client, server, director);
}

TEST_F(SystemTest, H11_AnAddressThatIsHiddenOnlyFromRealAskersIsNotClaimed) {
  const Interface& client = lab.start(a);
  lab.start(b);
  const std::string rules = lab.scratch() + "/rules";
  std::ofstream(rules) << R"(table arp hide {
    chain in { type filter hook input priority 0; arp saddr ip 192.0.2.0/24 arp daddr ip 192.0.2.100 drop; }
  })";
  must_run({"nft", "-f", rules}, {b.name()});
  b.set("ipv4/conf/ib0/arp_ignore", 2);
  b.set("ipv4/conf/ib0/arp_filter", 1);
  for (const char* step :
       {"link add other up type veth peer far", "link set far up",
        "rule add from 192.0.2.101 table 7", "route add default dev other table 7",
        "address add 192.0.2.100/32 dev ib0", "address add 192.0.2.101/32 dev ib0",
        "address add 198.51.100.1/32 dev ib0", "address add 192.0.2.102/32 dev ib0"}) {
    b.ip(step);
  }
  const auto knows = [&](std::string_view address) {
    return contains(client.ask("neigh").dump(), address);
  };
  ASSERT_TRUE(eventually([&] { return knows("192.0.2.102"); }));
  for (const char* hidden : {"192.0.2.100", "192.0.2.101", "198.51.100.1"}) {
    EXPECT_FALSE(knows(hidden)) << hidden;
  }
}

TEST_F(SystemTest, AskingTheHostAboutItsAddressesLeavesItNoFailedNeighbour) {
  lab.start(a);
  a.set("ipv6/neigh/ib0/delay_first_probe_time", 0);
  a.ip("-6 neigh flush dev ib0");
  a.ip("address add 2001:db8::99/64 dev ib0");
  EXPECT_TRUE(
      eventually([&] { return contains(a.ip("-6 neigh show fe80::c00:ff:fe00:1"), "REACHABLE"); }));
}

using Outages = ModeTest;
INSTANTIATE_TEST_SUITE_P(, Outages, ModeTest::modes(), ModeTest::name);

TEST_P(Outages, H10_TheFirstPacketAfterAFlapArrives) {
  const Interface& at_a = start(a, "--queues 2");
  Interface& at_b = start(b);
  ASSERT_TRUE(a.pings(b.v4()));
  ASSERT_TRUE(eventually([&] { return at_a.ask("conns").empty() != is_connected(); }));

  const std::string port = "port " + at_b.show()["guid"].get<std::string>();
  lab.set_fabric(port + " down");
  ASSERT_TRUE(eventually([&] { return at_b.show()["carrier"] == false; }));
  // Longer than a DREQ is repeated for.
  std::this_thread::sleep_for(1s);
  lab.set_fabric(port + " up");
  at_b.wait_until_ready();
  ASSERT_TRUE(eventually([&] { return at_a.ask("conns").empty(); }));

  const UdpSocket receiver(b.name(), b.v4());
  const std::string data = pattern(mtu() - udp_overhead(b.v4()));
  ASSERT_EQ(UdpSocket(a.name(), b.v4()).send_to(b.v4(), data), 0);
  EXPECT_EQ(receiver.receive(), data);
}

TEST_P(Outages, H10_EveryAddressThatARouterAnswersForLeadsToItAfterItsRestart) {
  start(a, "--queues 2");
  Interface& router = start(b);
  b.ip("link set lo up");
  // Once it has announced its own addresses, these are the newest that its peer has heard of.
  std::this_thread::sleep_for(3s);
  Words addresses;
  for (int number = 130; number < 150; ++number) {
    addresses.push_back(fmt::format("192.0.2.{}", number));
    b.ip("address add " + addresses.back() + " dev lo");
    ASSERT_TRUE(a.pings(addresses.back()));
  }
  // So that the host cannot find the router again by itself.
  for (const std::string& address : addresses) {
    a.ip("neigh change " + address + " dev ib0 nud permanent");
  }

  router.daemon.stop();
  start(b);
  const UdpSocket sender(a.name(), b.v4());
  const UdpSocket receiver(b.name(), b.v4());
  for (const std::string& address : addresses) {
    ASSERT_TRUE(eventually([&] {
      return sender.send_to(address, address) == 0 && receiver.receive(100ms) == address;
    })) << address;
  }
}

}  // namespace
}  // namespace ipoib::lab
