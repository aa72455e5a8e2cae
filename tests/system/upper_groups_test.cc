// Every kind of device on top of the interface hears its groups, and a bridge keeps its own
// querier.
#include <netinet/in.h>

#include "tests/system/bridged.h"
#include "tests/system/lab/service_stand_in.h"

namespace ipoib::lab {
namespace {

class UpperGroups : public Bridged {
 protected:
  // Its eth0 has the MAC of ib0.
  Host& add_passthru() {
    Host& pod = lab.add_host();
    a.ip(
        fmt::format("link add link ib0 name eth0 netns {} type macvlan mode passthru", pod.name()));
    pod.ip("link set eth0 up");
    address(pod, "eth0");
    return pod;
  }

  // The same by redirecting frames, as Kata Containers does. The kernel then knows of no link
  // between the two.
  Host& add_redirected(const Interface& interface) {
    Host& pod = lab.add_host();
    a.ip(fmt::format("link add pipe up type veth peer eth0 address {} netns {}",
                     interface.show()["mac"].get<std::string>(), pod.name()));
    const std::string rules = write_file("rules", R"(table netdev pipe {
      chain down { type filter hook ingress device ib0 priority 0; fwd to pipe; }
      chain up { type filter hook ingress device pipe priority 0; fwd to ib0; }
    })");
    must_run({"nft", "-f", rules}, {a.name()});
    pod.ip("link set eth0 up");
    address(pod, "eth0");
    return pod;
  }

  bool comes_to_hear(const UdpSocket& listener, const std::string& group) const {
    const UdpSocket sender(b.name(), group);
    return eventually(
        [&] { return sender.send_to(group, group) == 0 && listener.receive(50ms) == group; });
  }

  void expect_to_hear(const Host& guest, const Words& groups) const {
    for (const std::string& group : groups) {
      const UdpSocket listener(guest.name(), group, "eth0");
      listener.set_member(group, true);
      EXPECT_TRUE(comes_to_hear(listener, group)) << group;
    }
  }

  static void stop_reporting_local_groups(const Host& guest) {
    guest.set("ipv4/igmp_link_local_mcast_reports", 0);
  }
};

TEST_F(UpperGroups, ADeviceThatSharesTheMacHasIpv6AndMulticast) {
  lab.start_bare(a, "ib0", "");
  lab.start(b);
  const Host& pod = add_passthru();
  EXPECT_TRUE(b.pings(pod.v6()));
  expect_to_hear(pod, {"239.2.11.71", "ff05::1:3"});
}

TEST_F(UpperGroups, SoHasOneThatFramesAreRedirectedTo) {
  const Host& pod = add_redirected(lab.start_bare(a, "ib0", ""));
  lab.start(b);
  EXPECT_TRUE(b.pings(pod.v6()));
  expect_to_hear(pod, {"239.2.11.71", "ff05::1:3"});
}

TEST_F(UpperGroups, ItKeepsThemAcrossARestartThatItDoesNotNotice) {
  ServiceStandIn systemd(lab.scratch() + "/notify");
  const Words command{ipoibd(), "ib0", "--hca", "soft:" + lab.fabric(), "--netns", a.name()};
  systemd.start(command);
  lab.start(b);
  const Host& pod = add_passthru();
  pod.set("ipv4/conf/eth0/igmpv3_unsolicited_report_interval", 1);
  const UdpSocket listener(pod.name(), "239.2.11.71", "eth0");
  listener.set_member("239.2.11.71", true);
  ASSERT_TRUE(comes_to_hear(listener, "239.2.11.71"));
  // Until all its unsolicited reports are out.
  const auto frames_sent = [&]() -> uint64_t {
    return Json::parse(pod.ip("-json -stats link show eth0"))[0]["stats64"]["tx"]["packets"];
  };
  ASSERT_TRUE(settles(frames_sent, 1500ms));

  ASSERT_EQ(systemd.end().status, 0);
  while (listener.receive(0s)) {
  }
  systemd.start(command);
  EXPECT_TRUE(comes_to_hear(listener, "239.2.11.71"));
  EXPECT_TRUE(b.pings(pod.v6()));
  EXPECT_EQ(systemd.end().status, 0);
}

TEST_F(UpperGroups, AGuestOfABridgeHearsLocalGroupsThatItDoesNotReport) {
  const Interface& at_a = start_bridge(a);
  const Interface& at_b = lab.start(b);
  const Host& guest = add_guest(a);
  stop_reporting_local_groups(guest);
  expect_to_hear(guest, {"224.0.0.5", "224.0.0.18", "224.0.0.200"});
  EXPECT_LT(at_a.ask("groups").size(), 40U);
  EXPECT_FALSE(at_b.is_member_of("224.0.0.6"));
}

TEST_F(UpperGroups, AMacvlansLocalGroupIsJoinedBeforeAnyoneSendsToIt) {
  const Interface& at_a = lab.start(a);
  const Host& guest = add_macvlan(a);
  stop_reporting_local_groups(guest);
  const UdpSocket listener(guest.name(), "224.0.0.200", "eth0");
  listener.set_member("224.0.0.200", true);
  EXPECT_TRUE(eventually([&] { return at_a.is_member_of("224.0.0.200"); }));
}

TEST_F(UpperGroups, OurQueriesDoNotSilenceTheBridgesQuerier) {
  const Interface& at_a = lab.start_bare(a, "ib0", "");
  a.ip(
      "link add br0 up type bridge mcast_querier 1 mcast_query_interval 100 "
      "mcast_startup_query_interval 100 mcast_query_response_interval 10");
  a.ip("link set ib0 master br0");
  const Host& guest = add_guest(a);
  const Socket igmp(guest.name(), AF_INET, SOCK_RAW, IPPROTO_IGMP);
  // A query's second byte is the time that it allows, in tenths of a second.
  const auto hears_query_of = [&](char tenths) {
    return eventually([&] {
      const std::string packet = igmp.receive(100ms).value_or("");
      return packet.size() >= 32 && packet[24] == 0x11 && packet[25] == tenths;
    });
  };
  guest.ip("link set eth0 down");
  guest.ip("link set eth0 address 52:54:00:00:00:09 up");
  ASSERT_TRUE(hears_query_of(10)) << at_a.daemon.err();
  for (int query = 0; query < 3; ++query) EXPECT_TRUE(hears_query_of(1));
}

}  // namespace
}  // namespace ipoib::lab
