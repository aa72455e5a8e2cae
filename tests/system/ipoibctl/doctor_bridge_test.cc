// `ipoibctl doctor` on an interface that is a bridge's port, or a macvlan's parent. The test VM has
// the checks of bonds, in tests/rigs/doctor-checks.sh.
#include <gmock/gmock.h>

#include "tests/system/ipoibctl/doctor.h"

namespace ipoib::lab {
namespace {

using testing::HasSubstr;

using DoctorOfGuests = DoctorTest;

TEST_F(DoctorOfGuests, JudgesAPortByItsBridge) {
  start_bridge(a);
  lab.start(b);
  ASSERT_TRUE(a.pings(b.v6()));
  for (const std::string name : {"ib0 ", "br0 "}) {
    EXPECT_EQ(found_at("bridge", name), "ok: br0 is up, with 1 port");
    EXPECT_EQ(found_at("master", name), "ok: a forwarding port of br0");
    EXPECT_THAT(found_at("route", name + b.v4()), HasSubstr("is on this link, through br0"));
    for (const std::string& peer : {b.v4(), b.v6(), link_local_of(b)}) {
      EXPECT_THAT(found_at("neighbour", name + peer), HasSubstr("ok: " + peer + " answers"));
    }
  }
  const Json last = examine("ib0 198.51.100.1");
  EXPECT_TRUE(fails_at(last, "route", "through br0"));
  EXPECT_THAT(last.at("remedy").get<std::string>(), testing::EndsWith("dev br0"));

  const Host& guest = add_guest(a);
  ASSERT_TRUE(a.pings(guest.v4()));
  EXPECT_TRUE(fails_at(examine("ib0 " + guest.v4()), "route", "port " + port_of(guest)));
  EXPECT_EQ(found_at("mtu", "ib0"), "ok: 1500 on br0");
}

TEST_F(DoctorOfGuests, FindsTheInterfaceByTheRouteToALonePeer) {
  start_bridge(a);
  lab.start(b);
  lab.start_bare(a, "ib1", "--pkey 1 --address 203.0.113.1/24");
  lab.start_bare(b, "ib1", "--pkey 1 --address 203.0.113.2/24");
  ASSERT_TRUE(a.pings(b.v6()));
  for (const std::string& peer : {b.v4(), b.v6()}) {
    EXPECT_THAT(found_at("route", peer), HasSubstr("is on this link, through br0"));
    EXPECT_EQ(examine(peer).at("name"), "ib0");
  }
  EXPECT_THAT(found_at("neighbour", "203.0.113.2"), HasSubstr("ok: 203.0.113.2 answers"));
  EXPECT_EQ(examine("203.0.113.2").at("name"), "ib1");

  EXPECT_TRUE(fails_at(examine("198.51.100.2"), "route", "no route to 198.51.100.2"));
  a.ip("link add eth0 up type veth");
  a.ip("address add 198.51.100.1/24 dev eth0");
  EXPECT_TRUE(fails_at(examine("198.51.100.2"), "route", "leaves by eth0, which no ipoibd serves"));
}

TEST_F(DoctorOfGuests, EachFaultOfABridgeIsMendedByItsRemedy) {
  start_bridge(a);
  ASSERT_TRUE(is_well("ib0"));
  for (const auto& [fault, step, symptom] :
       {std::tuple{"ip link set br0 down", "bridge", "br0 is down"},
        {"bridge link set dev ib0 state 0", "master", "whose state is disabled"},
        {"ip address add 198.51.100.1/24 dev ib0", "master", "belongs on br0"},
        {"ip link set br0 mtu 9000", "mtu", "above the 2044 of ib0"}}) {
    must_run(split(fault), {a.name()});
    const Json last = examine("ib0");
    ASSERT_TRUE(fails_at(last, step, symptom));
    must_run({"sh", "-c", last.at("remedy")}, {a.name()});
    ASSERT_TRUE(is_well("ib0")) << fault;
  }
}

TEST_F(DoctorOfGuests, AParentOfMacvlansNeedsNoAddress) {
  lab.start_bare(a, "ib0", "");
  lab.start(b);
  EXPECT_TRUE(fails_at(examine("ib0 " + b.v4()), "route", "does not send"));
  const Host& pod = add_macvlan(a);
  EXPECT_THAT(found_at("route", "ib0 " + b.v4()), HasSubstr("skipped: ib0 needs no address"));
  EXPECT_THAT(found_at("path", "ib0 " + b.v4()), HasSubstr("ok: to LID"));
  // The pod's namespace is closed to this user.
  const Result unprivileged =
      run({lab.public_copy(ipoibctl()), "doctor", "ib0", b.v4()}, {a.name(), kNobody});
  EXPECT_EQ(unprivileged.status, 0) << unprivileged.out;
  EXPECT_TRUE(fails_at(verdict(pod.ctl("-j doctor eth0")), "daemon", "another network namespace"));
}

TEST_F(DoctorOfGuests, APeerIsNotBlamedForAQuestionThatCouldNotBeAsked) {
  a.set("ipv6/conf/default/disable_ipv6", 1);
  lab.start_bare(a, "ib0", "");
  add_macvlan(a);
  const Json steps = Json::parse(a.ctl("-j doctor ib0 " + b.v6()).out);
  Words skipped;
  for (const Json& step : steps) {
    EXPECT_NE(step.at("status"), "failed") << step;
    if (step.at("status") == "skipped") skipped.push_back(step.at("step"));
  }
  EXPECT_THAT(skipped, testing::IsSupersetOf({"neighbour", "path", "peer-mtu"}));
}

}  // namespace
}  // namespace ipoib::lab
